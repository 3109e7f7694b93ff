#include "probe_state.h"

#include "kvmprof/probe/probe_counters.h"

namespace kvmprof::probe::child {

ProbeState::ProbeState(const ProbeSettings& settings, ProbeSharedMemory& shared, int socket)
    : settings_(settings),
      shared_(shared),
      outbox_(socket),
      mm_records_(settings.vmm, settings.clock, outbox_),
      diagnostics_([this](const Diagnostic& told) {
        outbox_.send(ProbeMessage::Note, as_bytes(told.pack()));
      }) {}

bool ProbeState::sleep(std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  return !stopped_.wait_for(lock, time, [this] { return is_stopping(); });
}

void ProbeState::publish(guest::GuestPlans plans) {
  // Swapped, so that the old plans are freed after the lock is.
  const std::scoped_lock lock(mutex_);
  std::swap(config_.plans, plans);
  config_.wants_registers = false;
}

std::optional<guest::VcpuState> ProbeState::ask_for_registers() {
  const std::scoped_lock lock(mutex_);
  config_.wants_registers = true;
  return std::exchange(registers_, std::nullopt);
}

ProbeState::CaptureConfig ProbeState::config() {
  const std::scoped_lock lock(mutex_);
  return config_;
}

void ProbeState::offer_registers(const guest::VcpuState& registers) {
  const std::scoped_lock lock(mutex_);
  registers_ = registers;
}

void ProbeState::note_no_stacks(std::string_view cause) {
  diagnostics_.count(settings_.takes_stacks() ? kNoCaptureOfStacks : kNoCaptureOfTasks,
                     settings_.vmm, cause);
}

void ProbeState::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  stopped_.notify_all();
}

}  // namespace kvmprof::probe::child
