#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "kvmprof/analysis/exits/vcpu_activity.h"

namespace kvmprof::analysis {

// What is neither the VMM's nor stolen is KVM's.
struct ExitTime {
  uint64_t whole = 0;
  uint64_t in_vmm = 0;
  uint64_t stolen = 0;
};

// Divides the time of one vCPU's exit among KVM, the VMM, steal and kvmprof's holds.
//
// A hold is a signal, at which the thread stops. If that signal is what ended KVM_RUN, the whole
// way through the VMM and back is the hold's.
class ExitClock {
 public:
  void restart() { spent_ = {}; }

  void on_return_to_vmm(bool for_signal) { side_ = for_signal ? Side::Signal : Side::Vmm; }
  void on_return_to_kvm() {
    side_ = Side::Kvm;
    hold_ = Hold::None;
  }
  void on_hold() {
    hold_ = Hold::Stopping;
    spent_.held += std::exchange(spent_.for_signal, 0);
  }
  // A VMM that goes to sleep after a hold has reasons of its own, as when the VM is paused.
  void on_switch_out(bool preempted) {
    if (hold_ == Hold::Returning && !preempted) hold_ = Hold::None;
    if (hold_ == Hold::Stopping) hold_ = Hold::Stopped;
  }
  void on_switch_in() {
    if (hold_ == Hold::Stopped) hold_ = side_ == Side::Signal ? Hold::Returning : Hold::None;
  }

  bool is_kept_by_vmm() const { return side_ == Side::Signal && hold_ == Hold::None; }

  // Gives the phase that this time counts as for the vCPU.
  VcpuPhase spend(VcpuPhase phase, uint64_t time) {
    if (hold_ != Hold::None) {
      spent_.held += time;
      return phase == VcpuPhase::Handling || phase == VcpuPhase::Halted ? VcpuPhase::Held : phase;
    }
    if (phase == VcpuPhase::Waiting) {
      spent_.stolen += time;
    } else if (side_ != Side::Kvm) {
      (side_ == Side::Vmm ? spent_.in_vmm : spent_.for_signal) += time;
    }
    return phase;
  }

  // `elapsed` is the time since the restart.
  ExitTime read(uint64_t elapsed, bool with_steal) const {
    const uint64_t unheld = elapsed - std::min(elapsed, spent_.held);
    const uint64_t stolen = std::min(unheld, spent_.stolen);
    return {.whole = with_steal ? unheld : unheld - stolen,
            .in_vmm = std::min(unheld - stolen, spent_.in_vmm + spent_.for_signal),
            .stolen = with_steal ? stolen : 0};
  }

 private:
  enum class Side : uint8_t { Kvm, Vmm, Signal };
  enum class Hold : uint8_t { None, Stopping, Stopped, Returning };
  struct Spent {
    uint64_t in_vmm = 0;
    uint64_t for_signal = 0;
    uint64_t stolen = 0;
    uint64_t held = 0;
  };

  Spent spent_;
  Side side_ = Side::Kvm;
  Hold hold_ = Hold::None;
};

}  // namespace kvmprof::analysis
