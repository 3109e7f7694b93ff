#pragma once

#include <memory>

#include "kvmprof/analysis/samples/filter.h"
#include "kvmprof/analysis/samples/name_coverage.h"
#include "kvmprof/base/text_buffer.h"
#include "kvmprof/output/script/script_fields.h"

namespace kvmprof::output {

struct ScriptSettings {
  FieldChoice fields;
  bool stacks = true;
  bool nanoseconds = false;
  bool task_events = false;
  bool mmap_events = false;
  bool switch_events = false;
  bool lost_events = false;

  bool shows_symbols(const perfdata::Metadata& metadata) const;
};

// Adds what `perf script` would print to `out`, and calls `after_item` after each sample or record.
// `filter` and `settings` must outlast the printer.
std::unique_ptr<resolve::SampleSink> make_script_printer(
    resolve::SymbolStore& store, analysis::Filter& filter, const ScriptSettings& settings,
    TextBuffer& out, analysis::NameCoverage& printed, std::function<void()> after_item = [] {});

}  // namespace kvmprof::output
