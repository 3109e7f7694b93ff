#include "metrics/vm_metrics.h"

#include <algorithm>
#include <array>

#include "kvmprof/base/os/clock_time.h"

#include "metrics/metric_labels.h"

namespace kvmprof::serve {
namespace {

constexpr MetricFamily kVmStart{"kvmprof_vm_start_time_seconds",
                                "When the VMM started, since the Unix epoch."};
constexpr MetricFamily kVcpuThreads{"kvmprof_vm_vcpu_threads",
                                    "vCPUs whose threads are known, and whose time is counted."};
constexpr MetricFamily kVcpuTime{"kvmprof_vm_vcpu_seconds_total",
                                 "Time of all vCPUs: guest, host, halted or steal."};
constexpr MetricFamily kVmmTime{"kvmprof_vm_vmm_cpu_seconds_total",
                                "CPU time of the VMM's threads that run no vCPU."};
constexpr MetricFamily kHelperTime{"kvmprof_vm_helper_cpu_seconds_total",
                                   "CPU time of the kernel threads that work for the VM."};
constexpr MetricFamily kMinorFaults{"kvmprof_vm_minor_faults_total",
                                    "The VMM's page faults that needed no disk."};
constexpr MetricFamily kMajorFaults{"kvmprof_vm_major_faults_total",
                                    "The VMM's page faults that waited for a disk or for swap."};
constexpr MetricFamily kHasStatistics{"kvmprof_vm_kvm_stats_available",
                                      "1 if KVM's counters can be read, else exits are left out."};
constexpr MetricFamily kAllExits{"kvmprof_vm_exits_total", "Exits from the guest, of any reason."};
constexpr MetricFamily kExitsByReason{"kvmprof_vm_exits_by_reason_total",
                                      "Exits of the reasons that KVM counts, which are not all."};
constexpr MetricFamily kPollTime{"kvmprof_vm_halt_poll_seconds_total",
                                 "The part of the host time in which halted vCPUs polled."};
constexpr MetricFamily kProbeRuns{"kvmprof_vm_probe_up", "1 while the VM's probe runs."};
constexpr MetricFamily kKernelKnown{"kvmprof_vm_guest_kernel_known",
                                    "1 once the probe has found the guest's kernel."};
constexpr MetricFamily kHoldCount{"kvmprof_vm_holds_total",
                                  "How often kvmprof held a vCPU to read its stack."};
constexpr MetricFamily kHoldTime{"kvmprof_vm_hold_seconds_total",
                                 "Time for which kvmprof held vCPUs."};
constexpr MetricFamily kStacklessSamples{"kvmprof_vm_samples_without_stack_total",
                                         "Guest samples that were to get a stack, and got none."};

struct CountedExit {
  std::string_view reason;
  std::string_view statistic;
};

constexpr auto kCountedExits = std::to_array<CountedExit>({
    {"halt", "halt_exits"},
    {"hypercall", "hypercalls"},
    {"io", "io_exits"},
    {"irq", "irq_exits"},
    {"irq_window", "irq_window_exits"},
    {"mmio", "mmio_exits"},
    {"nmi_window", "nmi_window_exits"},
    {"page_fault", "pf_taken"},
    {"signal", "signal_exits"},
});
constexpr std::string_view kExitsStatistic = "exits";
constexpr std::string_view kPollHitStatistic = "halt_poll_success_ns";
constexpr std::string_view kPollMissStatistic = "halt_poll_fail_ns";

std::vector<std::string> scraped_statistics() {
  std::vector<std::string> names;
  for (const std::string_view name : {kExitsStatistic, kPollHitStatistic, kPollMissStatistic})
    names.emplace_back(name);
  for (const CountedExit& counted : kCountedExits) names.emplace_back(counted.statistic);
  return names;
}

void add_vm_times(const kvm::VmUsage& usage, const SeriesLabels& labels, Exposition& out) {
  out.add(kVcpuThreads, labels, usage.vcpus);
  out.add_seconds(kHelperTime, labels, usage.helpers_time);
  if (!usage.vcpu_times) return;
  out.add_seconds(kVcpuTime, labels.with("state", "guest"), usage.vcpu_times->guest);
  out.add_seconds(kVcpuTime, labels.with("state", "host"), usage.vcpu_times->host);
  out.add_seconds(kVcpuTime, labels.with("state", "halted"), usage.vcpu_times->halted);
  out.add_seconds(kVcpuTime, labels.with("state", "steal"), usage.vcpu_times->steal);
  out.add_seconds(kVmmTime, labels, usage.other_threads_time);
}

void add_kvm_statistics(const kvm::VmUsage& usage, const SeriesLabels& labels, Exposition& out) {
  const auto count_called = [&](std::string_view name) -> std::optional<uint64_t> {
    const auto found = usage.statistics.find(name);
    return found == usage.statistics.end() ? std::nullopt : std::optional(found->second.sum);
  };
  out.add(kHasStatistics, labels, usage.statistics.empty() ? 0 : 1);
  if (const auto exits = count_called(kExitsStatistic)) out.add(kAllExits, labels, *exits);
  for (const auto& [reason, statistic] : kCountedExits) {
    if (const auto exits = count_called(statistic))
      out.add(kExitsByReason, labels.with(kReasonLabel, reason), *exits);
  }
  const std::optional<uint64_t> hits = count_called(kPollHitStatistic);
  const std::optional<uint64_t> misses = count_called(kPollMissStatistic);
  if (hits && misses) out.add_seconds(kPollTime, labels, *hits + *misses);
}

}  // namespace

VmMetrics::VmMetrics(const kvm::VmFolders& folders) : reader_(scraped_statistics(), folders) {}

void VmMetrics::add(const ScrapedVm& vm, uint64_t now, Exposition& out) {
  const std::optional<kvm::VmUsage> usage = reader_.read({.pid = vm.pid}, now);
  if (!usage) return;
  const auto [entry, is_new] = lives_.try_emplace(vm.pid);
  VmLife& life = entry->second;
  if (is_new || life.began != usage->began) {
    life = {.began = usage->began,
            .wall_start = clock_time(CLOCK_REALTIME) - clock_time(CLOCK_BOOTTIME) + usage->began};
  }
  out.add_seconds(kVmStart, vm.labels, life.wall_start);
  out.add(kMinorFaults, vm.labels, usage->minor_faults);
  out.add(kMajorFaults, vm.labels, usage->major_faults);
  add_vm_times(*usage, vm.labels, out);
  add_kvm_statistics(*usage, vm.labels, out);
  if (vm.probe) add_probe(vm, life, out);
}

void VmMetrics::add_probe(const ScrapedVm& vm, VmLife& life, Exposition& out) {
  const record::ProbeStatus& probe = *vm.probe;
  life.holds.advance(probe.holds);
  life.held_time.advance(probe.held_time);
  life.samples_without_stack = std::max(life.samples_without_stack, probe.samples_without_stack);
  out.add(kProbeRuns, vm.labels, probe.pid != 0 ? 1 : 0);
  out.add(kKernelKnown, vm.labels, probe.knows_kernel ? 1 : 0);
  out.add(kHoldCount, vm.labels, life.holds.sum);
  out.add_seconds(kHoldTime, vm.labels, life.held_time.sum);
  out.add(kStacklessSamples, vm.labels, life.samples_without_stack);
}

void VmMetrics::forget_all_but(std::span<const int> pids) {
  reader_.forget_all_but(pids);
  std::erase_if(lives_,
                [&](const auto& entry) { return !std::ranges::binary_search(pids, entry.first); });
}

}  // namespace kvmprof::serve
