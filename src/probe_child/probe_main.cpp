#include "kvmprof/probe_child/probe_main.h"

#include <poll.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <set>
#include <system_error>
#include <thread>

#include "kvmprof/base/os/own_program.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/text.h"
#include "kvmprof/kvm/confinement.h"
#include "kvmprof/probe/probe_counters.h"
#include "kvmprof/probe/protocol/watch_report.h"

#include "probe_threads.h"

namespace kvmprof::probe::child {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr milliseconds kTick{250};
constexpr milliseconds kHurriedTick{5};  // while the probe attaches, lets go or ends
constexpr milliseconds kSearchInterval{500};
constexpr seconds kIdleSearchInterval{2};  // once all vCPUs seem to be traced
constexpr milliseconds kLongestHold{500};
constexpr seconds kLifePerFeeding{1};
constexpr seconds kWatchersGrace{1};

// Busy tracers must not keep the supervisor from feeding the dead man's switch.
enum class Urgency : uint8_t { Tracer = 1, Supervisor = 2 };

// Puts the calling thread, and those that it starts, ahead of vCPUs where that is allowed.
void raise_thread_priority(Urgency urgency) {
  const sched_param real_time{.sched_priority = static_cast<int>(urgency)};
  if (sched_setscheduler(0, SCHED_FIFO, &real_time) != 0) setpriority(PRIO_PROCESS, 0, PRIO_MIN);
}

// The thread that traces and samples one vCPU.
class TracerThread {
 public:
  enum class Outcome : uint8_t {
    Running,
    Left,     // another try may succeed: if the thread still runs a vCPU, or its tracer leaves
    Refused,  // another try would fail too, and a note says why
  };

  TracerThread(ProbeState& probe, TraceInterval& interval, DeadMansSwitch& dead_mans_switch)
      : interval_(interval), thread_([&, this] { run(probe, dead_mans_switch); }) {}

  Outcome outcome() const { return outcome_; }
  bool has_attached() const { return interval_.start != UINT64_MAX; }
  bool is_stuck(Clock::time_point now) const {
    return pulse_.busy_since.load() < now - kLongestHold;
  }
  bool is_attached() const { return pulse_.is_attached; }
  // The tracer may have missed a signal, or signals may not arrive at all.
  bool ran_without_a_hold() {
    const bool has_held = pulse_.has_held.exchange(false);
    return interval_.has_run.exchange(false) && !has_held;
  }
  // Wakes the thread, unless the signal comes before its wait.
  void nudge() { pthread_kill(thread_.native_handle(), SIGURG); }

 private:
  void run(ProbeState& probe, DeadMansSwitch& dead_mans_switch) try {
    raise_thread_priority(Urgency::Tracer);
    const ProbeSettings& settings = probe.settings();
    sample_vcpu(probe,
                *capture_by_ptrace(settings.vmm, settings.sampling->attr, interval_, pulse_,
                                   dead_mans_switch),
                interval_);
    outcome_ = Outcome::Left;
  } catch (const Error& error) {
    pulse_.busy_since = Clock::time_point::max();
    // Everything fails for a vCPU's thread that has just ended, and that needs no note.
    if (path_exists(fmt::format("/proc/{}", interval_.changes.tid.load()))) {
      probe.note_no_stacks(error.what());
    }
    outcome_ = error.code() == EBUSY ? Outcome::Left : Outcome::Refused;
  } catch (const std::bad_alloc&) {
    pulse_.busy_since = Clock::time_point::max();
    probe.note_no_stacks("the probe is out of memory");
    outcome_ = Outcome::Refused;
  }

  TraceInterval& interval_;
  std::atomic<Outcome> outcome_ = Outcome::Running;
  TracerPulse pulse_;
  std::jthread thread_;
};

// The tracers of all vCPUs, and the switch that ends the process when one of them is stuck.
class Tracers {
 public:
  explicit Tracers(ProbeState& probe) : probe_(probe) {}

  bool empty() const { return running_.empty(); }
  // Until the VM is idle, a tracer may arm the switch without a word.
  bool need_tending() const {
    return switch_.is_armed() ||
           (!empty() && !(probe_.wakefulness().is_resting() && probe_.wakefulness().is_idle()));
  }

  // With `has_news`, the plans may have changed.
  void tend(Clock::time_point now, bool has_news) {
    std::erase_if(running_,
                  [this](const auto& entry) { return has_ended(entry.first, entry.second); });
    const bool is_switching = probe_.shared().is_switching;
    const bool may_hold = probe_.shared().may_hold;
    if (!may_hold) next_search_ = {};
    if (now >= next_search_ && may_attach()) search(now);
    if (is_switching && std::ranges::all_of(running_, [&](const auto& entry) {
          return may_hold && entry.second.has_attached();
        })) {
      probe_.shared().is_switching = false;
    }
    const Wakefulness& wakefulness = probe_.wakefulness();
    const bool concerns_attached = has_news || wakefulness.is_idle();
    for (auto& [tid, tracer] : running_) {
      if (tracer.ran_without_a_hold() || wakefulness.is_stopping() || !may_hold ||
          (concerns_attached && tracer.is_attached())) {
        tracer.nudge();
      }
    }
    const bool is_stuck = std::ranges::any_of(
        running_, [&](const auto& entry) { return entry.second.is_stuck(now); });
    if (!is_stuck) switch_.feed();
  }

 private:
  bool may_attach() {
    return probe_.settings().sampling && probe_.shared().may_hold &&
           !probe_.wakefulness().is_stopping() && !probe_.wakefulness().is_quiet() &&
           probe_.config().needs_holds();
  }

  bool has_ended(int tid, const TracerThread& tracer) {
    const TracerThread::Outcome outcome = tracer.outcome();
    if (outcome == TracerThread::Outcome::Running) return false;
    if (outcome == TracerThread::Outcome::Refused) refused_.insert(tid);
    next_search_ = std::min(next_search_, Clock::now() + kTick);
    return true;
  }

  void search(Clock::time_point now) {
    const size_t known = running_.size();
    next_search_ = now + kSearchInterval;
    const int vmm = probe_.settings().vmm;
    for (const int tid : threads_of(vmm)) {
      if (running_.contains(tid) || refused_.contains(tid) || !kvm::is_running_a_vcpu(vmm, tid))
        continue;
      TraceInterval* const interval = fresh_interval(tid);
      if (!interval) return probe_.note_no_stacks("its vCPUs change their threads too often");
      try {
        running_.try_emplace(tid, probe_, *interval, switch_);
      } catch (const std::system_error& error) {
        probe_.note_no_stacks("cannot start a thread: " + error.code().message());
      }
    }
    probe_.outbox().make_room_for(running_.size());
    if (known > 0 && running_.size() == known) next_search_ = now + kIdleSearchInterval;
  }

  TraceInterval* fresh_interval(int tid) {
    ProbeSharedMemory& shared = probe_.shared();
    for (TraceInterval& interval : shared.intervals()) {
      if (interval.changes.tid == tid && interval.start == UINT64_MAX) {
        interval.end = UINT64_MAX;
        return &interval;
      }
    }
    if (shared.interval_count == shared.room.size()) return nullptr;
    std::construct_at(&shared.room[shared.interval_count])->changes.tid = tid;
    return &shared.room[shared.interval_count++];
  }

  ProbeState& probe_;
  DeadMansSwitch switch_{kLifePerFeeding};
  std::map<int, TracerThread> running_;
  std::set<int> refused_;
  Clock::time_point next_search_;
};

// The probe has three kinds of thread. The watcher follows the guest's kernel and makes plans for
// the tracers, of which each vCPU has one. The main thread supervises: it starts tracers, feeds the
// dead man's switch, and flushes the outbox. When the socket closes, the tracers restore the VMM
// first, then the watcher makes its last report, and last the outbox is emptied.
class ProbeProcess {
 public:
  ProbeProcess(const ProbeSettings& settings, ProbeSharedMemory& shared, int socket)
      : socket_(socket), probe_(settings, shared, socket), tracers_(probe_) {}

  // Nothing is joined or freed, even after an exception, since the watcher may be stuck.
  [[noreturn]] void run() try {
    kvm::confine(probe_.settings().sampling ? kvm::Duty::Tracing : kvm::Duty::Watching,
                 probe_.settings().vmm, probe_.diagnostics());
    start_watcher();
    if (probe_.settings().sampling) raise_thread_priority(Urgency::Supervisor);
    while (!tick(probe_.shared().is_switching ? kHurriedTick : kTick)) continue;

    probe_.wakefulness().stop();
    const Clock::time_point stopped = next_tick_ = Clock::now();
    const auto is_within = [&](seconds time) { return Clock::now() < stopped + time; };
    while (!tracers_.empty() && is_within(kTimeToRestore)) tick(kHurriedTick);
    if (!tracers_.empty()) _exit(1);
    const auto is_copying = [&] { return is_watching_ && probe_.wakefulness().stops_slowly(); };
    while (is_watching_ && is_within(is_copying() ? kTimeToRestore : kWatchersGrace))
      tick(kHurriedTick);
    if (is_copying()) probe_.diagnostics().count(kWatcherCutShort, probe_.settings().vmm);
    probe_.outbox().close();
    while (!probe_.outbox().flush()) tick(kTick);
    _exit(0);
  } catch (const std::exception&) {
    _exit(1);
  }

 private:
  void start_watcher() try {
    std::thread([this] { watch(); }).detach();
  } catch (const std::system_error& error) {
    probe_.diagnostics().count(kWatcherFailed, probe_.settings().vmm,
                               "cannot start a thread: " + error.code().message());
    probe_.outbox().send(ProbeMessage::Report,
                         encode_watch_report({.started = WatchReport::kForever}));
    is_watching_ = false;
  }

  void watch() {
    try {
      watch_guest(probe_);
    } catch (const std::exception& error) {
      probe_.diagnostics().count(kWatcherFailed, probe_.settings().vmm, error.what());
      probe_.publish({});
    }
    is_watching_ = false;
  }

  // Does what is due, and sleeps until more is. True when the recorder is done with us, or dead.
  bool tick(milliseconds interval) {
    const Clock::time_point now = Clock::now();
    if (now >= next_tick_) {
      tracers_.tend(now, std::exchange(has_news_, false));
      next_tick_ = now + interval;
    }
    Wakefulness& wakefulness = probe_.wakefulness();
    // A tracer that attaches again has roused the watcher first, and so has rung the bell.
    const bool sleeps = (wakefulness.is_resting() || !is_watching_) && !tracers_.need_tending() &&
                        interval == kTick && !wakefulness.is_stopping();
    const bool is_flushed = probe_.outbox().flush_if_overdue();
    const auto events = static_cast<short>((is_flushed ? 0 : POLLOUT) |
                                           (wakefulness.is_stopping() ? 0 : POLLIN | POLLRDHUP));
    std::array<pollfd, 3> watched = {{
        {.fd = events == 0 ? -1 : socket_, .events = events, .revents = 0},
        {.fd = wakefulness.bell(), .events = POLLIN, .revents = 0},
        {.fd = probe_.outbox().backlog_fd(), .events = POLLIN, .revents = 0},
    }};
    poll(watched.data(), watched.size(),
         sleeps ? -1 : static_cast<int>(std::chrono::ceil<milliseconds>(next_tick_ - now).count()));
    if (char byte = 0; (watched[0].revents & POLLIN) != 0 && read(socket_, &byte, 1) == 1) {
      wakefulness.rouse();
      next_tick_ = {};
    }
    if (eventfd_t rings = 0; watched[1].revents != 0 && eventfd_read(watched[1].fd, &rings) == 0) {
      has_news_ = true;
      next_tick_ = {};
    }
    return (watched[0].revents & (POLLRDHUP | POLLHUP)) != 0;
  }

  int socket_;
  ProbeState probe_;
  Tracers tracers_;
  std::atomic<bool> is_watching_ = true;
  bool has_news_ = false;
  Clock::time_point next_tick_;
};

// The successor's work: attaching and detaching undoes whatever the undo log lists.
void restore_vmm(int vmm, ProbeSharedMemory& shared) {
  DeadMansSwitch dead_mans_switch(kTimeToRestore);
  const DeadMansSwitch::Armed armed(dead_mans_switch);
  raise_thread_priority(Urgency::Tracer);
  std::vector<std::jthread> threads;
  for (TraceInterval& interval : shared.intervals()) {
    if (!interval.changes.any()) continue;
    const auto restore = [vmm, &interval] {
      try {
        const kvm::VcpuTracer leaves_at_once(vmm, interval.changes);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the undo log shows what is left
      }
    };
    try {
      threads.emplace_back(restore);
    } catch (const std::system_error&) {
      restore();
    }
  }
}

void isolate(std::span<const int> descriptors) {
  prctl(PR_SET_NAME, kProcessName);
  close_descriptors_but(descriptors);
  // The kernel does this only for an exec that gains rights, and this one has merely kept them.
  if (getauxval(AT_SECURE) != 0) prctl(PR_SET_DUMPABLE, 0L);
}

[[noreturn]] void run_child(bool is_successor, int memfd, int socket) try {
  const MemoryMap memory = map_probe_memory(memfd);
  auto& shared = *reinterpret_cast<ProbeSharedMemory*>(memory.bytes().data());
  const auto settings = decode_probe_settings(memory.bytes().subspan(sizeof shared));
  if (!settings) _exit(1);
  isolate(std::array{memfd, socket, is_successor ? -1 : settings->table_pool});
  if (is_successor) {
    restore_vmm(settings->vmm, shared);
    _exit(0);
  }
  ProbeProcess(*settings, shared, socket).run();
} catch (const std::exception&) {
  _exit(1);
}

}  // namespace

void run_if_started_as_probe(std::span<const std::string> command_line) {
  if (command_line.size() != 4) return;
  const std::string& command = command_line[1];
  if (command != kProbeCommand && command != kRestoreCommand) return;
  // Whoever writes the shared memory decides what is changed in which process.
  if (!gained_no_rights()) return;
  run_child(command == kRestoreCommand, parse_integer<int>(command_line[2]).value_or(-1),
            parse_integer<int>(command_line[3]).value_or(-1));
}

}  // namespace kvmprof::probe::child
