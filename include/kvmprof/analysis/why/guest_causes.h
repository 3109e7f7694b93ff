#pragma once

#include <map>
#include <set>

#include "kvmprof/analysis/samples/time_ranges.h"
#include "kvmprof/analysis/why/diagnosis.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::analysis {

// Adds up where the tasks of one guest ran and waited.
class GuestCauses final : public resolve::SampleSink {
 public:
  // `vm` may be of another reading of the same recording.
  GuestCauses(const resolve::RecordedVm& vm, const TimeRanges& times, resolve::SymbolStore& store)
      : life_(vm.pid, vm.predecessors), spans_(times.spans_in(store.metadata())), store_(store) {}

  void on_sample(const resolve::ResolvedSample& sample) override;
  std::optional<resolve::Focus> focus() override;
  // `diagnosis` has the vCPUs' times.
  void add_to(Diagnosis& diagnosis) const;

 private:
  struct Run {
    Name comm = nullptr;  // none when the task is unknown
    int32_t pid = 0;
    resolve::FrameId frame{};

    auto operator<=>(const Run&) const = default;
  };
  struct Sleep {
    Name comm = nullptr;
    int32_t pid = 0;
    char state = 0;
    resolve::StackId stack = resolve::StackId::Empty;

    auto operator<=>(const Sleep&) const = default;
  };
  struct Sleepers {
    uint64_t time = 0;
    std::set<int32_t> tids;
    bool has_run = false;
  };

  bool is_ours(const resolve::ResolvedSample& sample) const;
  void add_code(Diagnosis& diagnosis) const;
  void add_waits(Diagnosis& diagnosis) const;

  std::pair<int32_t, uint32_t> life_;
  std::vector<perfdata::TimeSpan> spans_;  // none for all times
  resolve::SymbolStore& store_;
  std::map<size_t, std::map<Run, uint64_t>> periods_;  // by event
  std::map<Sleep, Sleepers> sleeps_;
};

}  // namespace kvmprof::analysis
