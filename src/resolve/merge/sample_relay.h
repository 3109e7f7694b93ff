#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "kvmprof/resolve/merge/name_importer.h"

namespace kvmprof::resolve {

// Holds back one recording's samples, and passes them on in terms of a merged store. What a sample
// is given depends on when it is passed on, so that happens at the same points whoever is faster.
class SampleRelay final : public SampleSink {
 public:
  struct Route {
    SymbolStore& from;
    MergedStore& to;
    SampleSink& sink;
    std::vector<uint16_t> events;  // the merged index of each
    size_t capacity;
    std::optional<Focus> focus;
    std::function<void()> await_turn;  // before which `to` and `sink` are another thread's
  };

  explicit SampleRelay(Route route);

  void on_sample(const ResolvedSample& sample) override;
  std::optional<Focus> focus() override { return route_.focus; }

  // Passes on what is held. That also happens whenever there is no more room.
  void flush();
  bool has_passed_any() const { return has_passed_any_; }
  // Then an error was the sink's, and not the recording's.
  bool was_interrupted() const { return is_passing_; }

 private:
  struct HeldTask {
    Task task;

    bool operator==(const HeldTask&) const = default;
    uint64_t hash() const {
      return hash_of(task.comm, task.owner, task.vcpu, task.guest_tid, task.guest_switches,
                     task.cgroup);
    }
  };

  struct HeldSample {
    uint64_t time;
    uint64_t period;
    uint64_t ip;
    int32_t pid;
    int32_t tid;
    int32_t cpu;
    uint32_t task;
    FrameId frame;
    StackId stack;
    uint16_t event;
    perfdata::CpuMode mode;
  };
  static_assert(sizeof(HeldSample) == 56, "MergeSettings and the manual tell this size");

  void read_names();
  void pass_on();

  Route route_;
  NameImporter importer_{route_.from, route_.to};
  std::optional<uint64_t> lead_;
  Interner<HeldTask, uint32_t> tasks_;
  std::deque<HeldSample> samples_;
  size_t named_frames_ = 0;
  bool has_passed_any_ = false;
  bool is_passing_ = false;
};

}  // namespace kvmprof::resolve
