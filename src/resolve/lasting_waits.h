#pragma once

#include <map>

#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::resolve {

// The samples of guests' tasks that have not run since. A recording has each once, however long the
// task waits, and a sink gets it again for each look at that guest.
class LastingWaits {
 public:
  void add(const ResolvedSample& sample) {
    // No probe follows more tasks, and each costs time at every look.
    constexpr size_t kMaxPerGuest = 1 << 16;
    std::map<int32_t, Wait>& waits = by_vmm_[sample.fields.pid];
    if (waits.size() == kMaxPerGuest) return;
    Wait& wait = waits[sample.task.guest_tid] = {sample.fields.without_views(), sample.event,
                                                 sample.task, sample.frame, sample.stack};
    wait.task.guest_switches = 0;
  }

  // Without a sink it only ends waits.
  void apply(const perfdata::GuestLook& look, uint64_t time, SampleSink* sink) {
    if (look.ends_all) by_vmm_.erase(look.machine);
    const auto found = by_vmm_.find(look.machine);
    if (found == by_vmm_.end()) return;
    for (const int32_t tid : look.moved) found->second.erase(tid);
    if (sink == nullptr || look.period == 0) return;
    for (auto& [tid, wait] : found->second) {
      wait.fields.time = time;
      wait.fields.period = look.period;
      sink->on_sample({wait.fields, wait.event, look.period, wait.task, wait.frame, wait.stack});
    }
  }

  void move(SymbolStore& from, SymbolStore& to) {
    if (by_vmm_.empty()) return;
    StoreImporter importer(from, to);
    for (auto& [vmm, waits] : by_vmm_) {
      for (auto& [tid, wait] : waits) {
        wait.task = import_task(wait.task, importer);
        wait.frame = importer.import(wait.frame);
        wait.stack = importer.import(wait.stack);
      }
    }
  }

 private:
  struct Wait {
    perfdata::Sample fields;
    size_t event = 0;
    Task task;
    FrameId frame{};
    StackId stack = StackId::Empty;
  };

  std::map<int32_t, std::map<int32_t, Wait>> by_vmm_;  // and by the guest's tid
};

}  // namespace kvmprof::resolve
