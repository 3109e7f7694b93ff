#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kvmprof/analysis/samples/filter.h"
#include "kvmprof/analysis/samples/name_coverage.h"
#include "kvmprof/base/text_buffer.h"
#include "kvmprof/output/script/script_fields.h"

namespace kvmprof::output {

enum class TimeOrigin : uint8_t { Clock, FirstLine, PreviousLine };

struct ScriptSettings {
  FieldChoice fields;
  bool stacks = true;
  size_t max_blocks = 0;  // of a sample's instructions; zero is no limit
  bool nanoseconds = false;
  bool task_events = false;
  bool mmap_events = false;
  bool switch_events = false;
  bool cgroup_events = false;
  bool namespace_events = false;
  bool lost_events = false;
  bool round_events = false;
  bool bpf_events = false;
  bool text_poke_events = false;
  TimeOrigin time_origin = TimeOrigin::Clock;
  bool narrow_start = false;              // perf's --Latency
  std::vector<std::string> stop_symbols;  // a stack ends with the first of them
  bool kernel_paths = false;
  std::string vmlinux;
  std::string symfs;
  // Gets `out` when it ends with the text of a sample of that event.
  std::function<void(size_t event, TextBuffer& out)> after_sample;
  std::vector<std::string> graph_functions;
  size_t path_width = 0;  // of the file before the field callindent

  // Whether the printer needs the records of this type verbatim.
  bool shows_verbatim(perfdata::RecordType type) const;
  bool shows_symbols(const perfdata::Metadata& metadata) const;
};

// Whether its samples have something for the field "bpf-output".
bool is_bpf_output(const perfdata::Event& event);

// Adds what `perf script` would print to `out`, and calls `after_item` after each sample or record.
// `filter` and `settings` must outlast the printer.
std::unique_ptr<resolve::SampleSink> make_script_printer(
    resolve::SymbolStore& store, analysis::Filter& filter, const ScriptSettings& settings,
    TextBuffer& out, analysis::NameCoverage& printed, std::function<void()> after_item = [] {});

}  // namespace kvmprof::output
