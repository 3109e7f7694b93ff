#include "kvmprof/probe/client/task_snapshot.h"

#include <poll.h>

#include <algorithm>
#include <numeric>

#include "kvmprof/base/text.h"
#include "kvmprof/events/x86/sampled_registers.h"
#include "kvmprof/guest/guest_counters.h"
#include "kvmprof/probe/client/probe.h"
#include "kvmprof/probe/probe_counters.h"

namespace kvmprof::probe {
namespace {

// A recording would go on without stacks. The one fact of each is the cause.
bool leaves_no_snapshot(const Diagnostic& note) {
  constexpr std::array kCounters = {kNoKernelForNames, kNoKernelForStacks,   kVmmUnreadable,
                                    kNoUnwindPlan,     guest::kNoTaskLayout, guest::kNoWaitLayout};
  return std::ranges::count(kCounters, note.counter, &Counter<std::string>::name) > 0 &&
         note.facts.size() == 1 && std::holds_alternative<std::string>(note.facts.front());
}

void receive_until(Probe& probe, const Probe::Receiver& receiver, const auto& is_done) {
  constexpr int kPauseMs = 5;
  while (!probe.has_ended() && !is_done()) {
    pollfd watched{.fd = probe.fd(), .events = POLLIN, .revents = 0};
    poll(&watched, 1, kPauseMs);
    probe.receive(receiver);
  }
}

// A CPU's idle task is in no list, yet a guest can hang in an interrupt on top of it.
size_t vcpus_at_work(int vmm) {
  const std::vector<kvm::Vcpu> vcpus = kvm::describe_vm(vmm).value_or(kvm::Vm()).vcpus;
  const auto halted = std::ranges::count(vcpus, kvm::ThreadEvidence::KvmRun, &kvm::Vcpu::evidence);
  return vcpus.size() - static_cast<size_t>(halted);
}

void hold_running_vcpus(int vmm, Probe& probe, const Probe::Receiver& receiver) {
  // A vCPU that is paused, or has halted meanwhile, never gives a sample.
  constexpr std::chrono::seconds kPatience{1};
  const ProbeCounts& counts = probe.counts();
  const uint64_t wanted = std::max<uint64_t>(counts.running, vcpus_at_work(vmm));
  if (wanted == 0) return;
  probe.set_sampling({.holds = true, .waits = true});
  const auto limit = std::chrono::steady_clock::now() + kPatience;
  receive_until(probe, receiver, [&] {
    return std::accumulate(counts.stops.begin(), counts.stops.end(), uint64_t{0}) >= wanted ||
           std::chrono::steady_clock::now() > limit;
  });
}

}  // namespace

ProbeSampling snapshot_event() {
  constexpr uint64_t kPeriodNs = 5'000'000;
  perfdata::Attr attr{.type = PERF_TYPE_SOFTWARE,
                      .config = PERF_COUNT_SW_CPU_CLOCK,
                      .period_or_frequency = kPeriodNs,
                      .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                     PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER |
                                     PERF_SAMPLE_STACK_USER,
                      .sample_regs_user = events::kUnwindRegisters,
                      .sample_stack_user = 32 << 10,
                      .clock_id = CLOCK_MONOTONIC};
  using enum perfdata::AttrFlag;
  for (const perfdata::AttrFlag flag : {UseClockId, SampleIdAll, ExcludeCallchainUser})
    attr.set(flag);
  return {.attr = attr, .id = 1, .max_frames = 1024};
}

ProbeSettings snapshot_settings(int vmm, guest::GuestUnwind unwind) {
  return {.vmm = vmm,
          .unwind = unwind,
          .sampling = snapshot_event(),
          .waits = snapshot_event(),
          .keeps_idle_kernel_threads = true,
          .is_snapshot = true};
}

void encode_snapshot_code(int vmm, WatchReport report, ByteBuffer& records) {
  encode_extension(perfdata::GuestStackMethod{vmm, report.stack_method}, 0, records);
  for (uint64_t table = 0; perfdata::GuestCode& code : report.came) {
    code.table = ++table;
    encode_extension(perfdata::GuestSymbolTable{table, std::exchange(code.kallsyms, {})}, 0,
                     records);
    encode_extension(code, 0, records);
  }
}

ByteBuffer take_task_snapshot(const kvm::Vm& vm, guest::GuestUnwind unwind, RunningTasks running,
                              Diagnostics& diagnostics) {
  ProbeSettings settings = snapshot_settings(vm.pid, unwind);
  settings.label = vm.name.empty() ? std::to_string(vm.pid) : printable(vm.name);
  std::optional<WatchReport> first;
  std::optional<std::string> failure;
  bool owes_copies = false;
  ByteBuffer samples;
  const Probe::Receiver receiver{
      .report =
          [&](WatchReport report) {
            owes_copies = report.owes_from.has_value();
            if (!first) first = std::move(report);
          },
      .sample = [&](Bytes records) { ByteWriter(samples).bytes(records); },
      .note =
          [&](const Diagnostic& note) {
            if (note.counter == kWatcherFailed.name) failure = "its probe failed";
            if (!leaves_no_snapshot(note)) return diagnostics.take(note);
            if (!failure) failure = std::get<std::string>(note.facts.front());
          },
      .table = [](Bytes) {}};

  Probe probe(settings, kvm::MemslotReader().read(vm.pid), diagnostics);
  receive_until(probe, receiver, [&] { return first || failure; });
  if (first && first->came.empty()) first.reset();
  if (first && !failure && running == RunningTasks::Hold)
    hold_running_vcpus(vm.pid, probe, receiver);
  receive_until(probe, receiver, [&] { return !owes_copies || failure; });
  probe.stop(receiver);
  if (!first || failure) {
    fail("VM {}: {}", settings.label, failure.value_or("its memory could not be read"));
  }
  ByteBuffer records;
  encode_snapshot_code(vm.pid, std::move(*first), records);
  ByteWriter(records).bytes(samples);
  return records;
}

}  // namespace kvmprof::probe
