#include "kvmprof/events/open/event_set.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/events/events_counters.h"
#include "kvmprof/events/open/event_fallbacks.h"
#include "kvmprof/events/open/event_shape.h"
#include "kvmprof/events/open/kernel_limits.h"
#include "kvmprof/events/open/perf_event_open.h"

namespace kvmprof::events {
namespace {

constexpr int kAttempts = 8;
// An event on a whole CPU also interrupts the other tenants, so a few threads keep their own.
constexpr size_t kMostDescriptorsOnThreads = 1024;
constexpr size_t kThreadsOfLaterVms = 64;
constexpr size_t kMostVmsOnThreads = 16;

bool has_hung_up(int fd) {
  pollfd state{.fd = fd, .events = 0, .revents = 0};
  return poll(&state, 1, 0) > 0;
}

size_t count_times(uint64_t read_format) {
  constexpr uint64_t kTimes = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
  return static_cast<size_t>(std::popcount(read_format & kTimes));
}

// Gives no descriptor, with errno set, when the thread is gone or is not ours to watch.
UniqueFd open_on_target(std::string_view name, const perfdata::Attr& attr, EventTarget target,
                        int leader) {
  UniqueFd fd = open_perf_event(attr, target, leader);
  const bool whole_cpu = target.tid == TargetThread::kEveryThread;
  if (fd || (!whole_cpu && (errno == ESRCH || errno == EACCES || errno == EPERM))) return fd;
  if (errno == ENOENT && target.cgroup_fd >= 0) {
    fail("cannot record in that cgroup: {}", kCgroupLacksController);
  }
  fail("cannot record {} on CPU {}: {}", name, target.cpu, explain_refusal(errno, attr, whole_cpu));
}

}  // namespace

EventSet::EventSet(EventPlan plan, Targets& targets, std::optional<size_t> ring_size,
                   Diagnostics& diagnostics)
    : plan_(std::move(plan)),
      follows_threads_(targets.kind == Targets::Kind::RunningThreads),
      follows_children_(targets.follow_children) {
  const std::vector<UniqueFd> test_events = fit_plan_to_machine(plan_, targets, diagnostics);
  rings_ = create_rings(targets, plan_, ring_size, diagnostics);
  lost_by_closed_.samples.resize(plan_.events.size());
  sampled_groups_.resize(plan_.events.size(),
                         targets.kind == Targets::Kind::Command && !plan_.delayed);
  sees_bystanders_ = whole_cpus_are_cheaper(targets);
  plan_tracker(targets, diagnostics);
  if (sees_bystanders_) {
    follows_threads_ = false;
    attach({.tid = TargetThread::kEveryThread});
    thread_fds_.clear();
  } else {
    attach_until_stable(targets, diagnostics);
  }
  attach_to_whole_cpus();
  // The file needs ids even while there is nothing to record. The kernel's count up from one.
  uint64_t unused_id = INT64_MAX;
  for (PlannedEvent& event : plan_.events) {
    if (event.ids.empty()) event.ids.push_back(unused_id--);
  }
}

bool EventSet::reads_counts() const {
  return std::ranges::any_of(plan_.events, [](const perfdata::Event& event) {
    return event.attr.samples(PERF_SAMPLE_READ);
  });
}

// The counts of a whole CPU would include the bystanders', which nobody can take out again.
bool EventSet::whole_cpus_are_cheaper(const Targets& targets) const {
  if (!targets.only_vms || !targets.follow_children || reads_counts()) return false;
  if (plan_.events.front().attr.has(perfdata::AttrFlag::InheritStat)) return false;
  const size_t threads = targets.threads.size() + (targets.any_vm ? kThreadsOfLaterVms : 0);
  const bool is_too_much =
      targets.vms.size() > kMostVmsOnThreads ||
      threads * descriptors_per_thread() > std::min(kMostDescriptorsOnThreads, spare_descriptors());
  return is_too_much && open_perf_event(idle_event_like({}), {.tid = TargetThread::kEveryThread,
                                                              .cpu = targets.cpus.front()});
}

size_t EventSet::descriptors_per_thread() const {
  if (sees_bystanders_) return 0;
  const auto opened = std::ranges::count_if(plan_.events, &PlannedEvent::is_opened);
  return rings_.sideband.size() + (rings_.samples.size() * static_cast<size_t>(opened));
}

void EventSet::plan_tracker(const Targets& targets, Diagnostics& diagnostics) {
  perfdata::Attr& first = plan_.events.front().attr;
  const bool first_can_track = targets.kind == Targets::Kind::RunningThreads &&
                               targets.cpus == targets.online_cpus && !plan_.delayed &&
                               !plan_.may_pause && !plan_.aux;
  if (first_can_track && targets.threads.size() * descriptors_per_thread() > spare_descriptors()) {
    diagnostics.count(kRingsShared, explain_descriptor_limit());
    first.flags |= plan_.tracking_flags;
    return;
  }
  tracker_attr_ = idle_event_like(first);
  tracker_attr_->flags |= plan_.tracking_flags;
  tracker_attr_->set(perfdata::AttrFlag::Inherit);
  tracker_attr_->set(perfdata::AttrFlag::EnableOnExec, targets.kind == Targets::Kind::Command);
}

// A thread that starts meanwhile inherits all, some or none of the events, depending on how far we
// were with its parent. Attaching to that thread as well could sample it twice, so we start over.
void EventSet::attach_until_stable(Targets& targets, Diagnostics& diagnostics) {
  size_t refused = attach_all(targets);
  for (int attempt = 1; targets.follow_children; ++attempt) {
    const size_t started = add_new_threads(targets);
    if (started == 0) break;
    if (attempt == kAttempts) {
      diagnostics.count(kThreadsMayBeMissed, started);
      break;
    }
    detach_all();
    refused = attach_all(targets);
  }
  if (refused > 0) diagnostics.count(kThreadsRefused, refused);
}

void EventSet::attach_to_whole_cpus() {
  for (size_t index = 0; index < plan_.events.size(); ++index) {
    const PlannedEvent& event = plan_.events[index];
    if (!event.whole_cpus) continue;
    for (const auto& [cpu, ring] : rings_.samples) {
      UniqueFd fd = open_on_target(event.name, event.attr,
                                   {.tid = TargetThread::kEveryThread, .cpu = cpu}, -1);
      add({std::move(fd), static_cast<uint16_t>(index)}, &ring);
    }
  }
}

void EventSet::detach_all() {
  aux_buffers_.clear();
  uninherited_.clear();
  events_.clear();
  thread_fds_.clear();
  file_ids_.clear();
  for (PlannedEvent& event : plan_.events) event.ids.clear();
}

// Returns how many threads were refused.
size_t EventSet::attach_all(const Targets& targets) {
  size_t refused = 0;
  for (const TargetThread& thread : targets.threads) {
    if (attach(thread) || errno == ESRCH) continue;
    if (!thread.may_be_refused) {
      fail("may not record thread {}: it is another user's or not dumpable; run as root",
           thread.tid);
    }
    ++refused;
  }
  if (thread_fds_.empty() && !targets.may_be_empty) {
    if (refused > 0) fail("may not record any of that user's threads; run as root");
    fail("the threads to record have already ended");
  }
  if (!follows_threads_) thread_fds_.clear();
  return refused;
}

void EventSet::attach_late(int pid, Diagnostics& diagnostics) {
  if (sees_bystanders_) return;
  if (reads_counts()) fail("the modifier S takes no threads after the start");
  close_ended();
  const size_t old_events = events_.size();
  const size_t old_threads = thread_fds_.size();
  const auto undo = [&] {
    events_.resize(old_events);
    thread_fds_.resize(old_threads);
  };
  try {
    // Attaching starts over for the same reason as attach_until_stable().
    for (int attempt = 1;; ++attempt) {
      const std::vector<int> threads = threads_of(pid);
      for (const int tid : threads) {
        if (!attach({.tid = tid}) && errno != ESRCH) fail("only root may record it");
      }
      if (!follows_children_ || std::ranges::includes(threads, threads_of(pid))) break;
      if (attempt == kAttempts) {
        diagnostics.count(kLateThreadsMayBeMissed, pid);
        break;
      }
      undo();
    }
  } catch (const Error&) {
    undo();
    throw;
  }
  start_tracking();
  for (const OpenEvent& opened : std::span(events_).subspan(old_events)) {
    if (!opened.is_tracker && is_sampling(opened.event))
      ioctl(opened.fd.get(), PERF_EVENT_IOC_ENABLE, 0);
  }
}

// VMs may come and go for days, and the descriptors must last.
void EventSet::close_ended() {
  std::erase_if(events_, [this](const OpenEvent& opened) {
    if (!has_hung_up(opened.fd.get())) return false;
    add_losses(opened, lost_by_closed_);
    std::erase(thread_fds_, opened.fd.get());
    return true;
  });
}

// False, with errno set, when the thread is gone or refused.
bool EventSet::attach(const TargetThread& thread) {
  if (thread.sampled) {
    if (plan_.aux && !open_trace(thread.tid)) return false;
    for (const auto& [cpu, ring] : rings_.samples) {
      if (!open_events(thread.tid, cpu, &ring)) return false;
    }
    thread_fds_.push_back(events_.back().fd.get());
    keep_counts_apart(thread.tid);
  }
  if (!tracker_attr_) return true;
  for (const auto& [cpu, ring] : rings_.sideband) {
    UniqueFd fd = open_on_target("processes", *tracker_attr_, {.tid = thread.tid, .cpu = cpu}, -1);
    if (!fd) return false;
    add({.fd = std::move(fd), .is_tracker = true}, &ring);
  }
  return true;
}

// Between a thread and a child that has inherited all its events, the kernel swaps the events
// rather than switch them, and with -s swaps the counts back by their order, which differs. One
// event that is not inherited rules that out.
void EventSet::keep_counts_apart(int tid) {
  const bool writes_counts = plan_.events.front().attr.has(perfdata::AttrFlag::InheritStat);
  if (writes_counts && tid != TargetThread::kEveryThread)
    uninherited_.push_back(open_perf_event(idle_event_like({}), {.tid = tid}));
}

bool EventSet::open_trace(int tid) {
  if (plan_.aux->per_thread) return open_events(tid, -1, nullptr);
  return std::ranges::all_of(
      rings_.samples, [&](const auto& entry) { return open_events(tid, entry.first, nullptr); });
}

bool EventSet::open_events(int tid, int cpu, const Ring* ring) {
  int leader_fd = -1;
  for (size_t index = 0; index < plan_.events.size(); ++index) {
    const PlannedEvent& event = plan_.events[index];
    const PlannedEvent& leader = plan_.events[event.leader];
    if (!event.is_opened() || event.whole_cpus || leader.is_trace != (ring == nullptr)) continue;
    if (!leader.opens_on(cpu) || !event.opens_on(cpu)) continue;
    const bool leads = event.leader == index;
    const EventTarget target{.tid = tid, .cpu = cpu, .cgroup_fd = leader.cgroup.get()};
    UniqueFd fd = open_on_target(event.name, event.attr, target, leads ? -1 : leader_fd);
    if (!fd) return false;
    if (leads) leader_fd = fd.get();
    if (ring == nullptr) aux_buffers_.connect(fd.get(), event.attr, target, *plan_.aux);
    // A reader takes differences of counts by id, and finds by it whose trace a sample holds.
    add({std::move(fd), static_cast<uint16_t>(index)}, ring,
        event.attr.samples(PERF_SAMPLE_READ | PERF_SAMPLE_AUX));
  }
  return true;
}

void EventSet::add(OpenEvent opened, const Ring* ring, bool own_id) {
  const int fd = opened.fd.get();
  if (ring != nullptr) ring->connect(fd);
  if (ioctl(fd, PERF_EVENT_IOC_ID, &opened.id) != 0) fail_errno("cannot read an event's id");
  if (!opened.is_tracker) set_filter(fd, plan_.events[opened.event]);
  std::vector<uint64_t>& listed = plan_.events[opened.event].ids;
  if (own_id || listed.empty()) listed.push_back(opened.id);
  file_ids_[opened.id] = own_id ? opened.id : listed.front();
  events_.push_back(std::move(opened));
}

std::vector<perfdata::Event> EventSet::file_events() const {
  std::vector<perfdata::Event> events(plan_.events.begin(), plan_.events.end());
  for (size_t i = 0; i < events.size(); ++i) events[i].attr = plan_.events[i].attr_in_file();
  events.front().attr.flags |= plan_.tracking_flags;
  for (perfdata::Event& event : events) {
    event.attr.set(perfdata::AttrFlag::DeferCallchain, false);
    event.attr.set(perfdata::AttrFlag::DeferOutput, false);
    // The file has one total for each id, whichever threads counted: see RunningTotals.
    if (event.attr.samples(PERF_SAMPLE_READ)) event.attr.set(perfdata::AttrFlag::Inherit, false);
  }
  return events;
}

void EventSet::translate_ids(ByteBuffer& records) const {
  const auto translate = [&](size_t position) {
    const auto found = file_ids_.find(ByteReader(records).at(position).u64());
    if (found != file_ids_.end()) ByteWriter(records).patch(position, found->second);
  };
  const perfdata::Attr& first = plan_.events.front().attr;
  const bool all_have_ids = first.samples(PERF_SAMPLE_IDENTIFIER);
  for (ByteReader reader(records); const auto record = perfdata::take_record(reader);) {
    const size_t end = reader.position();
    const size_t body = end - record->body.size();
    const bool is_sample = record->type == perfdata::RecordType::Sample;
    if (all_have_ids) translate(is_sample ? body : end - sizeof(uint64_t));
    if (record->type == perfdata::RecordType::Lost) translate(body);
    // A thread's count follows its pid and tid, and ends in the id. The modifier S keeps its ids.
    if (record->type == perfdata::RecordType::Read && !reads_counts())
      translate(body + (sizeof(uint64_t) * (2 + count_times(first.read_format))));
  }
}

void EventSet::forget_closed_ids() {
  if (file_ids_.size() == events_.size()) return;
  const auto all = std::exchange(file_ids_, {});
  for (const OpenEvent& opened : events_) file_ids_.insert(*all.find(opened.id));
}

void EventSet::control(bool trackers, unsigned long request) const {
  for (const OpenEvent& opened : events_) {
    if (opened.is_tracker == trackers) ioctl(opened.fd.get(), request, 0);
  }
}

void EventSet::start_tracking() {
  control(true, PERF_EVENT_IOC_ENABLE);
  if (!tracker_attr_) start_sampling();
}

void EventSet::start_sampling() {
  sampled_groups_.assign(sampled_groups_.size(), true);
  control(false, PERF_EVENT_IOC_ENABLE);
}

// The members of a group stay enabled, and count only while their leader does.
void EventSet::set_sampling(size_t event, bool on) {
  const size_t leader = plan_.events[event].leader;
  if (sampled_groups_[leader] == on || plan_.events[event].role == EventRole::TraceSwitch) return;
  sampled_groups_[leader] = on;
  for (const OpenEvent& opened : events_) {
    if (opened.is_tracker || opened.event != leader) continue;
    ioctl(opened.fd.get(), on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
  }
}

// The trackers stop last, so that the last samples have their maps.
void EventSet::stop() const {
  for (const bool trackers : {false, true}) control(trackers, PERF_EVENT_IOC_DISABLE);
}

void EventSet::forget_ended_threads() {
  while (!thread_fds_.empty() && has_hung_up(next_to_end())) thread_fds_.pop_back();
}

void EventSet::add_losses(const OpenEvent& opened, LostCounts& lost) const {
  const PlannedEvent& event = plan_.events[opened.event];
  const uint64_t format = (opened.is_tracker ? *tracker_attr_ : event.attr).read_format;
  if ((format & PERF_FORMAT_LOST) == 0) return;
  // Each event gives its value, its id and its losses. A group puts its size and its times in
  // front, and an event on its own has the times after its value.
  constexpr size_t kWords = 3;
  const bool grouped = (format & PERF_FORMAT_GROUP) != 0;
  const size_t times = count_times(format);
  std::vector<uint64_t> words(
      times + (grouped ? 1 + kWords * plan_.events[event.leader].group_size : kWords));
  if (read(opened.fd.get(), words.data(), words.size() * sizeof(uint64_t)) <= 0) return;
  uint64_t& total = opened.is_tracker ? lost.sideband : lost.samples[opened.event];
  total += grouped ? words[times + kWords * (opened.event - event.leader + 1)] : words.back();
}

LostCounts EventSet::read_lost_counts() const {
  LostCounts lost = lost_by_closed_;
  for (const OpenEvent& opened : events_) add_losses(opened, lost);
  return lost;
}

}  // namespace kvmprof::events
