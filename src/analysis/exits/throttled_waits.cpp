#include "exits/throttled_waits.h"

#include <algorithm>
#include <set>

#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

// No CPU takes so long to wake up.
constexpr uint64_t kTellingIdleNs = 1'000'000;

struct UnbrokenWait {
  int32_t cpu = 0;
  uint64_t from = 0;
  uint64_t until = 0;
  uint64_t idle = 0;
};

// Their ends, by CPU and start. They do not overlap.
using ThrottledSpans = std::map<std::pair<int32_t, uint64_t>, uint64_t>;

std::optional<perfdata::TimeSpan> first_within(const ThrottledSpans& spans, int32_t cpu,
                                               uint64_t from, uint64_t until) {
  auto span = spans.upper_bound({cpu, from});
  if (span != spans.begin()) {
    const auto before = std::prev(span);
    if (before->first.first == cpu && before->second > from) span = before;
  }
  if (span == spans.end() || span->first >= std::pair(cpu, until)) return std::nullopt;
  return {{std::max(from, span->first.second), std::min(until, span->second)}};
}

std::vector<UnbrokenWait> likeliest_first(const std::vector<VcpuWait>& waits,
                                          const auto& may_be_throttled) {
  std::vector<UnbrokenWait> unbroken;
  const VcpuWait* last = nullptr;
  for (const VcpuWait& wait : waits) {
    if (!may_be_throttled(wait)) continue;
    if (!last || !continues(*last, wait) || last->cpu != wait.cpu) {
      unbroken.push_back({.cpu = wait.cpu, .from = wait.from});
    }
    unbroken.back().until = wait.until;
    if (wait.taker.kind == TakerKind::Idle) unbroken.back().idle += wait.until - wait.from;
    last = &wait;
  }
  std::ranges::stable_sort(unbroken, std::greater(), [](const UnbrokenWait& wait) {
    return std::pair(wait.idle < kTellingIdleNs ? 0 : wait.idle, wait.until - wait.from);
  });
  return unbroken;
}

// Appends the parts of `wait`, of which those within the spans are the quota's.
void split_by(const ThrottledSpans& spans, VcpuWait wait, const Taker& quota,
              std::vector<VcpuWait>& parts) {
  while (wait.from < wait.until) {
    const auto span = first_within(spans, wait.cpu, wait.from, wait.until);
    const bool is_throttled = span && span->first == wait.from;
    VcpuWait& part = parts.emplace_back(wait);
    if (span) part.until = is_throttled ? span->last : span->first;
    if (is_throttled) part.taker = quota;
    wait.from = part.until;
  }
}

}  // namespace

uint64_t charge_to_quota(const perfdata::VmCounters::Quota& quota, uint64_t time, uint64_t periods,
                         std::vector<VcpuWait>& waits) {
  const std::set<int32_t> members(quota.vcpu_tids.begin(), quota.vcpu_tids.end());
  const auto may_be_throttled = [&](const VcpuWait& wait) {
    if (wait.taker.kind == TakerKind::Quota) return false;
    return members.empty() ? wait.taker.kind != TakerKind::OwnThreads : members.contains(wait.tid);
  };
  ThrottledSpans spans;
  std::map<int32_t, uint64_t> periods_by_cpu;
  for (const auto& [cpu, from, until, idle] : likeliest_first(waits, may_be_throttled)) {
    if (time == 0) break;
    // The cgroup counts once what several vCPUs wait through on one CPU.
    if (first_within(spans, cpu, from, until) || ++periods_by_cpu[cpu] > periods) continue;
    const uint64_t length = std::min(time, until - from);
    spans[{cpu, from}] = from + length;
    time -= length;
  }

  const Taker taker{.kind = TakerKind::Quota, .name = printable(quota.cgroup)};
  for (const VcpuWait& wait : std::exchange(waits, {})) {
    may_be_throttled(wait) ? split_by(spans, wait, taker, waits) : waits.push_back(wait);
  }
  return time;
}

}  // namespace kvmprof::analysis
