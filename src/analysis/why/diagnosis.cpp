#include "kvmprof/analysis/why/diagnosis.h"

#include <algorithm>
#include <numeric>

#include "kvmprof/base/interner.h"

namespace kvmprof::analysis {
namespace {

// The host's paging delays a guest by more than its exits show: KVM lets the guest run on.
bool shows_paging(const Cause::Memory& memory, uint64_t duration) {
  constexpr uint64_t kNanosecondsPerMajorFault = 100'000'000;
  constexpr int64_t kTellingSwapBytes = 1 << 20;
  return memory.major_faults > duration / kNanosecondsPerMajorFault ||
         std::abs(memory.swap_growth) >= kTellingSwapBytes;
}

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
  uint64_t time = unseen_vcpus * duration;
  for (const Vcpu& vcpu : vcpus) time += vcpu.time();
  return time;
}

bool Diagnosis::lacks(Unmeasured what) const { return std::ranges::count(unmeasured, what) > 0; }

// A small VM's routine takes a twentieth of its time, and a large one's adds up to whole vCPUs. Yet
// there a single vCPU, or a thread that moves between them, can be the bottleneck.
bool Diagnosis::matters(const Cause& cause) const {
  const auto* const memory = std::get_if<Cause::Memory>(&cause.what);
  if (memory != nullptr && shows_paging(*memory, duration)) return true;
  const auto* const absence = std::get_if<Cause::Absence>(&cause.what);
  if (absence != nullptr && absence->unseen_vcpus > 0) return true;
  if (cause.time == 0 || cause.time < duration / 10) return false;
  if (std::holds_alternative<Cause::Wait>(cause.what) || cause.time >= vcpu_time() / 20)
    return true;
  const auto is_held_up = [&](const Vcpu& vcpu) {
    return vcpu.by_phase[index_of(VcpuPhase::Handling)] +
               vcpu.by_phase[index_of(VcpuPhase::Waiting)] >=
           duration / 2;
  };
  return cause.time >= duration / 2 &&
         (std::holds_alternative<Cause::Code>(cause.what) || absence != nullptr ||
          std::ranges::any_of(vcpus, is_held_up));
}

void Diagnosis::add(Cause cause) {
  if (!matters(cause)) return;
  const auto place = std::ranges::upper_bound(causes, place_of(cause), {}, place_of);
  causes.insert(place, std::move(cause));
}

}  // namespace kvmprof::analysis
