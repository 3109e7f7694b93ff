#pragma once

#include <mutex>

#include "kvmprof/guest/x86/linux/stack_walker.h"
#include "kvmprof/probe/probe_counters.h"
#include "kvmprof/probe/protocol/probe_channel.h"
#include "kvmprof/probe/protocol/probe_settings.h"
#include "kvmprof/probe/protocol/probe_shared_memory.h"

#include "records/mm_records.h"
#include "wakefulness.h"

namespace kvmprof::probe::child {

// What the threads of a probe share. The watcher publishes plans, of which a tracer takes a copy
// for each hold, and tracers offer registers in return. The mutex is never held while reading.
class ProbeState {
 public:
  // What the watcher wants of the tracers.
  struct CaptureConfig {
    guest::GuestPlans plans;
    bool wants_registers = false;

    bool needs_holds() const { return plans.any() || wants_registers; }
  };

  ProbeState(const ProbeSettings& settings, ProbeSharedMemory& shared, int socket)
      : settings_(settings),
        shared_(shared),
        wakefulness_(shared, settings.clock),
        outbox_(socket),
        mm_records_(settings.vmm, settings.clock,
                    std::bind_front(&ProbeOutbox::add_among_samples, &outbox_)),
        diagnostics_([this](const Diagnostic& told) {
          outbox_.send(ProbeMessage::Note, as_bytes(told.pack()));
        }) {}

  const ProbeSettings& settings() const { return settings_; }
  ProbeSharedMemory& shared() { return shared_; }
  Wakefulness& wakefulness() { return wakefulness_; }
  ProbeOutbox& outbox() { return outbox_; }
  // What is counted here comes out of the recorder's diagnostics.
  Diagnostics& diagnostics() { return diagnostics_; }
  guest::MmListener& mm_records() { return mm_records_; }

  // No vCPU is touched before the first plan or ask_for_registers(). While there is no plan,
  // samples have no stacks and no tasks.
  void publish(guest::GuestPlans plans) {
    // Swapped, so that the old plans are freed after the lock is.
    const std::scoped_lock lock(mutex_);
    std::swap(config_.plans, plans);
    config_.wants_registers = false;
    wakefulness_.call_supervisor();
  }

  // For a plan that takes registers to make. Gives those of a recent sample; nothing at first.
  // Tracing then begins although no kernel was found, so first make sure that the guest is not
  // encrypted.
  std::optional<guest::VcpuState> ask_for_registers() {
    const std::scoped_lock lock(mutex_);
    config_.wants_registers = true;
    return std::exchange(registers_, std::nullopt);
  }

  // For the tracers.
  CaptureConfig config() {
    const std::scoped_lock lock(mutex_);
    return config_;
  }

  void offer_registers(const guest::VcpuState& registers) {
    const std::scoped_lock lock(mutex_);
    registers_ = registers;
  }

  void note_no_stacks(std::string_view cause) {
    diagnostics_.count(settings_.takes_stacks() ? kNoCaptureOfStacks : kNoCaptureOfTasks,
                       settings_.vmm, cause);
  }

 private:
  const ProbeSettings& settings_;
  ProbeSharedMemory& shared_;
  Wakefulness wakefulness_;
  ProbeOutbox outbox_;
  MmRecords mm_records_;
  Diagnostics diagnostics_;
  std::mutex mutex_;
  CaptureConfig config_;
  std::optional<guest::VcpuState> registers_;
};

}  // namespace kvmprof::probe::child
