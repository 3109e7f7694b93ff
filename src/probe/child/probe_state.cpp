#include "child/probe_state.h"

namespace kvmprof::probe {

ProbeState::ProbeState(const ProbeSettings& settings, ProbeSharedMemory& ledger, int socket)
    : settings_(settings),
      ledger_(ledger),
      outbox_(socket),
      spaces_(settings.vmm, settings.stacks ? settings.stacks->attr.clock_id : 0, outbox_),
      diagnostics_([this](const Diagnostic& told) {
        outbox_.send(ProbeMessage::Note, as_bytes(told.pack()));
      }) {}

bool ProbeState::sleep(std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  return !stopped_.wait_for(lock, time, [this] { return is_stopping(); });
}

void ProbeState::publish(guest::GuestPlans plans) {
  // Swapped, so that the old ones are freed after the lock is.
  const std::scoped_lock lock(mutex_);
  std::swap(orders_.plans, plans);
  orders_.wants_registers = false;
}

std::optional<guest::VcpuState> ProbeState::ask_for_registers() {
  const std::scoped_lock lock(mutex_);
  orders_.wants_registers = true;
  return std::exchange(registers_, std::nullopt);
}

ProbeState::CaptureConfig ProbeState::orders() {
  const std::scoped_lock lock(mutex_);
  return orders_;
}

void ProbeState::offer_registers(const guest::VcpuState& registers) {
  const std::scoped_lock lock(mutex_);
  registers_ = registers;
}

void ProbeState::note_no_stacks(std::string_view cause) {
  diagnostics_.add("samples of VM {} will lack {}: {}", settings_.vmm, settings_.stacks->purpose(),
                   cause);
}

void ProbeState::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  stopped_.notify_all();
}

}  // namespace kvmprof::probe
