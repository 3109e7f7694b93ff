#include "block_counters.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/events/events_counters.h"
#include "kvmprof/events/open/event_fallbacks.h"
#include "kvmprof/events/open/event_shape.h"
#include "kvmprof/events/open/perf_event_open.h"

namespace kvmprof::counting {
namespace {

constexpr int kAttachAttempts = 8;

}  // namespace

void fail_for_refused_thread(int tid) {
  fail("may not count thread {}: it is another user's or not dumpable; run as root", tid);
}

BlockCounters::BlockCounters(const CountPlan& plan, int id, std::string label)
    : plan_(plan), closed_{.id = id, .label = std::move(label), .rows = plan.rows} {}

bool BlockCounters::attach(int tid, int cpu, bool starts_on_exec) {
  for (size_t index = 0; index < plan_.groups.size(); ++index) {
    const CounterGroup& group = plan_.groups[index];
    if (cpu >= 0 && !group.cpus.empty() && std::ranges::count(group.cpus, cpu) == 0) continue;
    int leader = -1;
    for (const PlannedCounter& member : group.members) {
      perfdata::Attr attr = member.event.attr;
      attr.set(perfdata::AttrFlag::EnableOnExec, starts_on_exec && leader < 0);
      UniqueFd fd = events::open_perf_event(attr, {tid, cpu, group.cgroup.get()}, leader);
      if (!fd && cpu < 0 && (errno == ESRCH || events::is_denied(errno))) return false;
      const std::string& name = plan_.rows[member.row].name;
      if (!fd && errno == ENOENT && group.cgroup)
        fail("cannot count in that cgroup: {}", events::kCgroupLacksController);
      if (!fd) fail("cannot count {}: {}", name, events::explain_refusal(errno, attr, cpu >= 0));
      events::set_filter(fd.get(), member.event);
      OpenCounter& opened = counters_.emplace_back(OpenCounter{std::move(fd), member.row});
      if (leader >= 0) continue;
      leader = opened.fd.get();
      opened.led_group = index;
    }
  }
  return true;
}

void BlockCounters::attach_to_cpu(int cpu) {
  attach(events::TargetThread::kEveryThread, cpu, false);
}

bool BlockCounters::attach_to_thread(int tid, bool starts_on_exec) {
  return attach(tid, -1, starts_on_exec);
}

// Returns how many threads were refused.
size_t BlockCounters::attach_once(const events::Targets& targets) {
  counters_.clear();
  size_t attached = 0;
  size_t refused = 0;
  for (const events::TargetThread& thread : targets.threads) {
    if (!thread.sampled) continue;
    if (attach_to_thread(thread.tid)) {
      ++attached;
    } else if (errno != ESRCH) {
      if (!thread.may_be_refused) fail_for_refused_thread(thread.tid);
      ++refused;
    }
  }
  if (attached == 0) fail("the threads to count have already ended");
  return refused;
}

// A thread that starts meanwhile may have inherited some counters, and would be counted twice.
void BlockCounters::attach_to_threads(events::Targets targets, Diagnostics& diagnostics) {
  const bool takes_new_threads =
      targets.follow_children && std::ranges::any_of(targets.processes, [](const auto& entry) {
        return entry.second.sampled;
      });
  for (int attempt = 1;; ++attempt) {
    const size_t refused = attach_once(targets);
    const size_t started = takes_new_threads ? events::add_new_threads(targets) : 0;
    if (started > 0 && attempt < kAttachAttempts) continue;
    if (started > 0) diagnostics.count(events::kThreadsMayBeMissed, started);
    if (refused > 0) diagnostics.count(events::kThreadsRefused, refused);
    return;
  }
}

// The members of a group stay enabled, and count only while their leader does.
void BlockCounters::switch_groups(const std::vector<bool>& on) const {
  for (const OpenCounter& counter : counters_) {
    if (!counter.led_group) continue;
    ioctl(counter.fd.get(), on[*counter.led_group] ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE,
          0);
  }
}

analysis::CountBlock BlockCounters::read() {
  analysis::CountBlock block = closed_;
  for (OpenCounter& counter : counters_) {
    // A pinned event that has lost its counter gives nothing.
    if (analysis::RawCount count; ::read(counter.fd.get(), &count, sizeof count) == sizeof count)
      counter.count = count;
    block.rows[counter.row].raw += counter.count;
    ++block.rows[counter.row].sources;
  }
  return block;
}

void BlockCounters::close() {
  closed_ = read();
  closed_.has_ended = true;
  counters_.clear();
}

}  // namespace kvmprof::counting
