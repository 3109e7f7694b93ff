#pragma once

#include <condition_variable>
#include <mutex>

#include "kvmprof/probe/client/probe.h"

#include "child/mm_records.h"
#include "protocol/probe_channel.h"
#include "protocol/probe_shared_memory.h"

namespace kvmprof::probe {

// What the threads of a probe share.
class ProbeState final : public ProbeLink {
 public:
  // What the watcher wants of the tracers.
  struct CaptureConfig {
    guest::GuestPlans plans;
    bool wants_registers = false;

    bool needs_holds() const { return plans.any() || wants_registers; }
  };

  ProbeState(const ProbeSettings& settings, ProbeSharedMemory& ledger, int socket);

  void send(Bytes message) override { outbox_.send(ProbeMessage::Watcher, message); }
  Diagnostics& diagnostics() override { return diagnostics_; }
  bool sleep(std::chrono::milliseconds time) override;
  void publish(guest::GuestPlans plans) override;
  guest::SpaceListener& spaces() override { return spaces_; }
  std::optional<guest::VcpuState> ask_for_registers() override;

  const ProbeSettings& settings() const { return settings_; }
  ProbeSharedMemory& ledger() { return ledger_; }
  ProbeOutbox& outbox() { return outbox_; }

  CaptureConfig orders();
  void offer_registers(const guest::VcpuState& registers);
  void note_no_stacks(std::string_view cause);

  void stop();
  bool is_stopping() const { return stopping_; }

 private:
  const ProbeSettings& settings_;
  ProbeSharedMemory& ledger_;
  ProbeOutbox outbox_;
  MmRecords spaces_;
  Diagnostics diagnostics_;
  std::mutex mutex_;
  std::condition_variable stopped_;
  std::atomic<bool> stopping_ = false;
  CaptureConfig orders_;
  std::optional<guest::VcpuState> registers_;
};

}  // namespace kvmprof::probe
