#pragma once

#include <condition_variable>
#include <mutex>

#include "kvmprof/guest/x86/linux/stack_walker.h"
#include "kvmprof/probe/protocol/probe_channel.h"
#include "kvmprof/probe/protocol/probe_settings.h"
#include "kvmprof/probe/protocol/probe_shared_memory.h"

#include "mm_records.h"

namespace kvmprof::probe::child {

// What the threads of a probe share.
class ProbeState {
 public:
  // What the watcher wants of the tracers.
  struct CaptureConfig {
    guest::GuestPlans plans;
    bool wants_registers = false;

    bool needs_holds() const { return plans.any() || wants_registers; }
  };

  ProbeState(const ProbeSettings& settings, ProbeSharedMemory& shared, int socket);

  const ProbeSettings& settings() const { return settings_; }
  ProbeSharedMemory& shared() { return shared_; }
  ProbeOutbox& outbox() { return outbox_; }
  // What is counted here comes out of the recorder's diagnostics.
  Diagnostics& diagnostics() { return diagnostics_; }
  guest::MmListener& mm_records() { return mm_records_; }

  // For the watcher. False, at once, when the recording ends; it then has a second to return.
  bool sleep(std::chrono::milliseconds time);
  // No vCPU is touched before the first plan or ask_for_registers(). While there is no plan,
  // samples have no stacks and no tasks.
  void publish(guest::GuestPlans plans);
  // For a plan that takes registers to make. Gives those of a recent sample; nothing at first.
  // Tracing then begins although no kernel was found, so nothing has shown that the guest is not
  // encrypted, and the KVM_RUN of one that is would fail from then on.
  std::optional<guest::VcpuState> ask_for_registers();

  // For the tracers.
  CaptureConfig config();
  void offer_registers(const guest::VcpuState& registers);
  void note_no_stacks(std::string_view cause);

  void stop();
  bool is_stopping() const { return stopping_; }

 private:
  const ProbeSettings& settings_;
  ProbeSharedMemory& shared_;
  ProbeOutbox outbox_;
  MmRecords mm_records_;
  Diagnostics diagnostics_;
  std::mutex mutex_;
  std::condition_variable stopped_;
  std::atomic<bool> stopping_ = false;
  CaptureConfig config_;
  std::optional<guest::VcpuState> registers_;
};

}  // namespace kvmprof::probe::child
