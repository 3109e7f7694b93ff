#include "child/probe_main.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/probe/client/probe_isolation.h"

#include "child/probe_sampler.h"

namespace kvmprof::probe {
namespace {

using Clock = VcpuSampler::Clock;
using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr milliseconds kTick{250};
constexpr milliseconds kHurriedTick{5};  // while it ends
constexpr milliseconds kSearchInterval{500};
constexpr seconds kIdleSearchInterval{2};  // once all vCPUs seem to be traced
constexpr milliseconds kLongestHold{500};
constexpr seconds kLifePerTick{1};
constexpr seconds kWatchersGrace{1};

// The samplers of all vCPUs, and the switch that ends the process when one of them is stuck.
class Samplers {
 public:
  explicit Samplers(ProbeState& probe) : probe_(probe) {}

  bool empty() const { return running_.empty(); }

  void tend(Clock::time_point now) {
    std::erase_if(running_,
                  [this](const auto& entry) { return has_ended(entry.first, entry.second); });
    if (now >= next_search_ && may_attach()) search(now);
    for (auto& [tid, sampler] : running_) sampler.nudge();
    const bool is_stuck = std::ranges::any_of(
        running_, [&](const auto& entry) { return entry.second.busy_for(now) > kLongestHold; });
    if (!is_stuck) switch_.grant(empty() ? seconds(0) : kLifePerTick);
  }

 private:
  bool may_attach() {
    return probe_.settings().stacks && probe_.ledger().may_sample && !probe_.is_stopping() &&
           probe_.orders().needs_holds();
  }

  bool has_ended(int tid, const VcpuSampler& sampler) {
    const VcpuSampler::Outcome outcome = sampler.outcome();
    if (outcome == VcpuSampler::Outcome::Running) return false;
    if (outcome == VcpuSampler::Outcome::Refused) refused_.insert(tid);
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
      TraceInterval* const spell = fresh_spell(tid);
      if (!spell) return probe_.note_no_stacks("its vCPUs change their threads too often");
      switch_.grant(kLifePerTick);
      running_.try_emplace(tid, probe_, *spell);
    }
    if (known > 0 && running_.size() == known) next_search_ = now + kIdleSearchInterval;
  }

  TraceInterval* fresh_spell(int tid) {
    ProbeSharedMemory& ledger = probe_.ledger();
    for (TraceInterval& spell : ledger.spells()) {
      if (spell.changes.tid == tid && spell.start == UINT64_MAX) {
        spell.end = UINT64_MAX;
        return &spell;
      }
    }
    if (ledger.spell_count == ledger.room.size()) return nullptr;
    ledger.room[ledger.spell_count].changes.tid = tid;
    return &ledger.room[ledger.spell_count++];
  }

  ProbeState& probe_;
  DeadMansSwitch switch_;
  std::map<int, VcpuSampler> running_;
  std::set<int> refused_;
  Clock::time_point next_search_;
};

class ProbeProcess {
 public:
  ProbeProcess(const ProbeSettings& settings, ProbeSharedMemory& ledger, int socket)
      : socket_(socket), probe_(settings, ledger, socket), samplers_(probe_) {}

  // Nothing is joined or freed, since the watcher may be stuck.
  [[noreturn]] void run() {
    std::thread([this] { watch(); }).detach();
    if (probe_.settings().stacks) raise_thread_priority(Urgency::Supervisor);
    while (!tick(kTick)) continue;

    probe_.stop();
    const Clock::time_point stopped = next_tick_ = Clock::now();
    const auto is_within = [&](seconds time) { return Clock::now() < stopped + time; };
    while (!samplers_.empty() && is_within(kTimeToPutBack)) tick(kHurriedTick);
    if (!samplers_.empty()) _exit(1);
    while (is_watching_ && is_within(kWatchersGrace)) tick(kHurriedTick);
    probe_.outbox().close();
    while (!probe_.outbox().flush()) tick(kTick);
    _exit(0);
  }

 private:
  void watch() {
    try {
      probe_.settings().watcher(probe_);
    } catch (const std::exception& error) {
      probe_.diagnostics().add("stopped watching VM {}: {}", probe_.settings().vmm, error.what());
      probe_.publish({});
    }
    is_watching_ = false;
  }

  // Does what is due, and sleeps until more is. True when the recorder is done with us, or dead.
  bool tick(milliseconds interval) {
    const Clock::time_point now = Clock::now();
    if (now >= next_tick_) {
      samplers_.tend(now);
      next_tick_ = now + interval;
    }
    const bool is_flushed = probe_.outbox().flush_if_overdue();
    const auto events =
        static_cast<short>((is_flushed ? 0 : POLLOUT) | (probe_.is_stopping() ? 0 : POLLRDHUP));
    std::array<pollfd, 2> watched = {{
        {.fd = events == 0 ? -1 : socket_, .events = events, .revents = 0},
        {.fd = probe_.outbox().backlog_fd(), .events = POLLIN, .revents = 0},
    }};
    poll(watched.data(), watched.size(),
         static_cast<int>(std::chrono::ceil<milliseconds>(next_tick_ - now).count()));
    return (watched[0].revents & (POLLRDHUP | POLLHUP)) != 0;
  }

  int socket_;
  ProbeState probe_;
  Samplers samplers_;
  std::atomic<bool> is_watching_ = true;
  Clock::time_point next_tick_;
};

}  // namespace

void run_probe(const ProbeSettings& settings, ProbeSharedMemory& ledger, int socket) {
  // Never destroyed, even by an exception: its threads use it to the end.
  std::make_unique<ProbeProcess>(settings, ledger, socket).release()->run();
}

void put_vmm_back(int vmm, ProbeSharedMemory& ledger) {
  DeadMansSwitch dead_mans_switch;
  dead_mans_switch.grant(kTimeToPutBack);
  raise_thread_priority(Urgency::Tracer);
  std::vector<std::jthread> threads;
  for (TraceInterval& spell : ledger.spells()) {
    if (!spell.changes.any()) continue;
    threads.emplace_back([vmm, &spell] {
      try {
        const kvm::VcpuTracer leaves_at_once(vmm, spell.changes);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the ledger shows what is left
      }
    });
  }
}

}  // namespace kvmprof::probe
