#include "kvmprof/analysis/why/diagnosis.h"

#include <algorithm>
#include <numeric>

#include "kvmprof/base/interner.h"

namespace kvmprof::analysis {
namespace {

// The host's paging delays a guest by more than its exits show: KVM lets the guest run on.
constexpr uint64_t kNanosecondsPerMajorFault = 100'000'000;

std::pair<bool, uint64_t> place_of(const Cause& cause) {
  const auto* const wait = std::get_if<Cause::Wait>(&cause.what);
  return {wait != nullptr && may_be_normal(wait->kind), UINT64_MAX - cause.time};
}

}  // namespace

uint64_t Diagnosis::Vcpu::time() const { return std::reduce(by_phase.begin(), by_phase.end()); }

uint64_t Diagnosis::time_in(VcpuPhase phase) const {
  uint64_t time = 0;
  for (const Vcpu& vcpu : vcpus) time += vcpu.by_phase[index_of(phase)];
  return time;
}

uint64_t Diagnosis::vcpu_time() const {
  uint64_t time = 0;
  for (const Vcpu& vcpu : vcpus) time += vcpu.time();
  return time;
}

// A twentieth of the VM. But a small VM's routine takes that much, and in a large one a single busy
// vCPU can be the bottleneck.
bool Diagnosis::matters(uint64_t time) const {
  return time > 0 && time >= std::clamp(vcpu_time() / 20, duration / 10, duration / 2);
}

void Diagnosis::add(Cause cause) {
  const auto* const memory = std::get_if<Cause::Memory>(&cause.what);
  const bool pages =
      memory != nullptr && memory->major_faults > duration / kNanosecondsPerMajorFault;
  if (!pages && !matters(cause.time)) return;
  const auto place = std::ranges::upper_bound(causes, place_of(cause), {}, place_of);
  causes.insert(place, std::move(cause));
}

}  // namespace kvmprof::analysis
