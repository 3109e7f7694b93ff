#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/analysis/samples/callee_cutter.h"
#include "kvmprof/analysis/samples/time_ranges.h"
#include "kvmprof/base/vm_name.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::analysis {

// An empty list lets everything through.
struct FilterSettings {
  std::vector<int> cpus;
  std::vector<int> sockets;
  TimeRanges times;
  bool host = true;
  bool guests = true;
  VmSelectors vms;
  VmSelectors owners;
  std::vector<resolve::Side> sides;
  std::vector<std::string> comms;
  std::vector<int> pids;
  std::vector<int> tids;
  std::vector<int> guest_pids;
  std::vector<int> guest_tids;
  std::vector<std::string> guest_cgroups;  // by short name, path or whole id
  std::vector<char> guest_states;
  std::vector<std::string> dsos;
  std::vector<std::string> symbols;  // names and hexadecimal addresses; "add" is both
  uint64_t address_range = 0;        // when set, each address stands for this many bytes
  std::string symbol_part;           // what a name must contain
  bool hide_unnamed = false;
  bool hide_kernel = false;  // these two are for the host and guests alike
  bool hide_user = false;
  std::string ignored_callees;  // a pattern for the functions that get their callees' samples

  bool go_by_task() const;
};

// -1 when the recording does not tell.
int32_t socket_of(int32_t cpu, const perfdata::Metadata& metadata);

class Filter {
 public:
  // Fails when the recording lacks what a filter goes by.
  Filter(FilterSettings settings, resolve::SymbolStore& store);

  // What is out of scope does not count at all. What is only not selected still counts in totals.
  bool in_scope(const perfdata::SampleId& id) const;
  // Code that is hidden does not count either, and is left out of stacks.
  bool hides(resolve::FrameId frame) const;
  bool selects_task(const perfdata::SampleId& id, const resolve::Task& task) const {
    return !goes_by_task_ || admits_task(id, task);
  }
  bool selects_code(const resolve::ResolvedSample& sample) {
    return !goes_by_code_ || admits_code(sample);
  }
  // As selects_code(), for a caller, which has no address of its own to match.
  bool selects_caller(resolve::FrameId frame, resolve::FunctionId function);

  // Nothing for a sample that stays as it is.
  std::optional<resolve::ResolvedSample> cut_callees(const resolve::ResolvedSample& sample) {
    return cutter_ ? cutter_->cut(sample) : std::nullopt;
  }

  bool needs_names() const { return !settings_.symbols.empty() || !settings_.symbol_part.empty(); }
  resolve::SymbolStore& store() const { return store_; }

  bool selects(const resolve::ResolvedSample& sample) {
    return in_scope(sample.fields) && selects_task(sample.fields, sample.task) &&
           selects_code(sample);
  }

  // For a sink that goes by this filter, and shows only the `events` if those are given by index.
  // None when that leaves nothing out.
  std::optional<resolve::Focus> focus(std::vector<bool> events = {});

  // Counts each --vm that no guest sample belongs to, and each --owner that is no known VM.
  void note_unknown_vms(Diagnostics& diagnostics) const;

 private:
  struct Verdict {
    bool dso = true;
    bool name = true;
    bool part = true;
  };

  bool admits_task(const perfdata::SampleId& id, const resolve::Task& task) const;
  bool admits_code(const resolve::ResolvedSample& sample);
  Verdict verdict(resolve::FrameId frame);
  bool has_part(resolve::FunctionId function) const;
  bool selects_address(const resolve::ResolvedSample& sample);

  FilterSettings settings_;
  resolve::SymbolStore& store_;
  bool goes_by_task_ = settings_.go_by_task();
  bool goes_by_code_ = !settings_.dsos.empty() || needs_names();
  std::vector<perfdata::TimeSpan> times_;
  std::vector<uint64_t> addresses_;
  std::vector<std::optional<Verdict>> verdicts_;  // by frame
  std::unique_ptr<CalleeCutter> cutter_;
};

}  // namespace kvmprof::analysis
