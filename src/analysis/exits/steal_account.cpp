#include "kvmprof/analysis/exits/steal_account.h"

#include <algorithm>

#include "kvmprof/base/text.h"

#include "exits/throttled_waits.h"

namespace kvmprof::analysis {
namespace {

// No recorder comes near these.
constexpr size_t kMostKeptWaits = 1 << 18;
constexpr size_t kMostUnfinishedWaits = 4096;
constexpr size_t kMostQuotas = 1024;

// A counter starts again when its cgroup is made anew.
uint64_t growth(uint64_t earlier, uint64_t later) { return later - std::min(earlier, later); }

// Removes the waits that were not over at `time`, and returns them.
std::vector<VcpuWait> take_unfinished(std::vector<VcpuWait>& waits, uint64_t time) {
  std::ranges::stable_sort(waits, {}, &VcpuWait::tid);
  std::vector<VcpuWait> finished;
  std::vector<VcpuWait> unfinished;
  for (auto first = waits.begin(); first != waits.end();) {
    auto end = std::adjacent_find(first, waits.end(), std::not_fn(continues));
    if (end != waits.end()) ++end;
    const bool has_room =
        unfinished.size() + static_cast<size_t>(end - first) <= kMostUnfinishedWaits;
    std::vector<VcpuWait>& into = std::prev(end)->until >= time && has_room ? unfinished : finished;
    into.insert(into.end(), first, end);
    first = end;
  }
  waits = std::move(finished);
  return unfinished;
}

}  // namespace

void StealAccount::add(const VcpuWait& wait) {
  if (!has_quota()) return book(wait, wait.taker, totals_);
  if (kept_.size() >= kMostKeptWaits) return book(wait, {}, totals_);
  kept_.push_back(wait);
}

void StealAccount::add(const perfdata::VmCounters& counters, uint64_t time) {
  if (counters.quotas.size() > kMostQuotas) return;
  std::vector<VcpuWait> unfinished;
  if (!counters.quotas.empty()) unfinished = take_unfinished(kept_, time);
  uint64_t unfinished_time = 0;
  for (const VcpuWait& wait : unfinished) unfinished_time += wait.until - wait.from;

  was_throttled_ = false;
  auto earlier = std::exchange(unspent_, {});
  for (const perfdata::VmCounters::Quota& quota : counters.quotas) {
    const auto [fresh, periods] = throttling_since_last(quota);
    const uint64_t left_over = earlier[quota.cgroup];
    if (fresh + left_over == 0) continue;
    was_throttled_ = true;
    const uint64_t unspent = charge_to_quota(
        quota, fresh + left_over, std::max<uint64_t>(periods + (left_over > 0 ? 1 : 0), 1), kept_);
    // A vCPU that is no longer throttled may still be waiting for its turn.
    unspent_[quota.cgroup] = std::min(unspent, unfinished_time);
  }
  for (const VcpuWait& wait : kept_) book(wait, wait.taker, totals_);
  kept_ = std::move(unfinished);
  note_usage(counters, time);
  last_ = counters;
  last_time_ = time;
}

StealAccount::Throttling StealAccount::throttling_since_last(
    const perfdata::VmCounters::Quota& quota) const {
  if (!last_) return {};
  const auto earlier =
      std::ranges::find(last_->quotas, quota.cgroup, &perfdata::VmCounters::Quota::cgroup);
  if (earlier == last_->quotas.end()) return {};
  return {growth(earlier->throttled, quota.throttled),
          growth(earlier->throttled_periods, quota.throttled_periods)};
}

void StealAccount::note_usage(const perfdata::VmCounters& counters, uint64_t time) {
  const auto holds_time = [&](perfdata::TimeSpan span) {
    return span.first <= time && time <= span.last;
  };
  if (!last_ || std::ranges::none_of(spans_, holds_time)) return;
  if (usage_.time == 0) usage_.swapped_at_first = last_->swapped;
  usage_.swapped_at_last = counters.swapped;
  usage_.time += growth(last_time_, time);
  usage_.minor_faults += growth(last_->minor_faults, counters.minor_faults);
  usage_.major_faults += growth(last_->major_faults, counters.major_faults);
  for (const perfdata::VmCounters::Quota& quota : counters.quotas) {
    const std::string cgroup = printable(quota.cgroup);
    auto use = std::ranges::find(usage_.quotas, cgroup, &QuotaUse::cgroup);
    if (use == usage_.quotas.end()) {
      if (usage_.quotas.size() == kMostQuotas) continue;
      use = usage_.quotas.insert(use, {.cgroup = cgroup});
    }
    const Throttling throttling = throttling_since_last(quota);
    use->allowed = quota.allowed;
    use->period = quota.period;
    use->throttled += throttling.time;
    use->throttled_periods += throttling.periods;
  }
}

void StealAccount::book(const VcpuWait& wait, const Taker& taker, Totals& totals) const {
  for (const perfdata::TimeSpan span : spans_) {
    const uint64_t first = std::max(wait.from, span.first);
    const uint64_t last = std::min(wait.until, span.last);
    if (first < last) totals[taker] += last - first;
  }
}

std::vector<StolenTime> StealAccount::takers(bool is_over) const {
  Totals totals = totals_;
  if (is_over) {
    for (const VcpuWait& wait : kept_) book(wait, was_throttled_ ? Taker() : wait.taker, totals);
  }
  std::vector<StolenTime> takers;
  for (const auto& [taker, time] : totals) {
    // A build, say, has many short processes with one name.
    const bool joins = !takers.empty() && taker.kind == TakerKind::Process &&
                       takers.back().taker.kind == taker.kind &&
                       takers.back().taker.name == taker.name;
    if (joins) {
      takers.back().taker.pid = 0;
      takers.back().time += time;
    } else {
      takers.push_back({taker, time});
    }
  }
  std::ranges::stable_sort(takers, std::greater(), &StolenTime::time);
  return takers;
}

void StealAccount::start_over() {
  totals_.clear();
  usage_ = {};
}

}  // namespace kvmprof::analysis
