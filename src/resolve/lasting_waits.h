#pragma once

#include <algorithm>
#include <map>
#include <utility>

#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::resolve {

// The samples of guests' tasks that have not run since. A recording has each once, however long the
// task waits, and a sink gets it again for each look at that guest.
//
// A look of a few bytes can so stand for thousands of samples. Where that goes on and on, several
// looks are told of as one, which keeps all of their time.
class LastingWaits {
 public:
  void add(const ResolvedSample& sample) {
    // No probe follows more tasks.
    constexpr size_t kMaxPerGuest = 1 << 16;
    WatchedGuest& guest = by_vmm_[sample.fields.pid];
    if (guest.waits.size() == kMaxPerGuest) return;
    Wait& wait = guest.waits[sample.task.guest_tid] = {sample.fields.without_views(),
                                                       sample.event,
                                                       sample.task,
                                                       sample.frame,
                                                       sample.stack,
                                                       guest.watched};
    wait.task.guest_switches = 0;
  }

  // Without a sink it only ends waits.
  void apply(const perfdata::GuestLook& look, uint64_t time, SampleSink* sink) {
    const auto found = by_vmm_.find(look.machine);
    if (found == by_vmm_.end()) return;
    WatchedGuest& guest = found->second;
    if (look.ends_all) {
      if (sink != nullptr) repeat_all(guest, *sink);
      by_vmm_.erase(found);
      return;
    }
    for (const int32_t tid : look.moved) {
      auto ended = guest.waits.extract(tid);
      if (ended && sink != nullptr) repeat(guest, ended.mapped(), *sink);
    }
    if (sink == nullptr) return;
    guest.watched += look.period;
    guest.looked_at = time;
    // Each guest earns its own, so that one with few waits cannot keep another's from being told.
    guest.credit += kCreditPerLook;
    const size_t lacking = guest.waits.size() - std::min(guest.waits.size(), guest.credit);
    if (credit_ < lacking) return;
    credit_ -= lacking;
    guest.credit = 0;
    repeat_all(guest, *sink);
  }

  // Tells of the looks that were held back.
  void settle(SampleSink& sink) {
    for (auto& [vmm, guest] : by_vmm_) repeat_all(guest, sink);
  }

  void move(SymbolStore& from, SymbolStore& to) {
    credit_ = kMostCredit;
    if (by_vmm_.empty()) return;
    StoreImporter importer(from, to);
    for (auto& [vmm, guest] : by_vmm_) {
      for (auto& [tid, wait] : guest.waits) {
        wait.task = import_task(wait.task, importer);
        wait.frame = importer.import(wait.frame);
        wait.stack = importer.import(wait.stack);
      }
    }
  }

 private:
  // In samples.
  static constexpr size_t kCreditPerLook = 256;
  static constexpr size_t kMostCredit = 1 << 22;

  struct Wait {
    perfdata::Sample fields;
    size_t event = 0;
    Task task;
    FrameId frame{};
    StackId stack = StackId::Empty;
    uint64_t told_until = 0;  // as `watched` counts
  };
  struct WatchedGuest {
    std::map<int32_t, Wait> waits;  // by tid
    uint64_t watched = 0;           // the periods of all looks
    uint64_t looked_at = 0;
    size_t credit = 0;
  };

  static void repeat(const WatchedGuest& guest, Wait& wait, SampleSink& sink) {
    const uint64_t period = guest.watched - std::exchange(wait.told_until, guest.watched);
    if (period == 0) return;
    wait.fields.time = guest.looked_at;
    wait.fields.period = period;
    sink.on_sample({wait.fields, wait.event, period, wait.task, wait.frame, wait.stack});
  }
  static void repeat_all(WatchedGuest& guest, SampleSink& sink) {
    for (auto& [tid, wait] : guest.waits) repeat(guest, wait, sink);
  }

  std::map<int32_t, WatchedGuest> by_vmm_;
  size_t credit_ = kMostCredit;
};

}  // namespace kvmprof::resolve
