#include "kvmprof/probe/client/probe.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/os/cpu_time.h"
#include "kvmprof/base/os/own_program.h"
#include "kvmprof/perfdata/format/clock_event.h"
#include "kvmprof/probe/probe_counters.h"

namespace kvmprof::probe {
namespace {

using std::chrono::milliseconds;

// Longer than a probe or its successor allows itself.
constexpr milliseconds kPatience = kTimeToRestore + std::chrono::seconds(1);

bool is_cycles_event(const perfdata::Attr& attr) {
  // The upper half names a PMU, on machines that have several.
  const auto config = static_cast<uint32_t>(attr.config);
  return attr.type == PERF_TYPE_HARDWARE &&
         (config == PERF_COUNT_HW_CPU_CYCLES || config == PERF_COUNT_HW_REF_CPU_CYCLES);
}

UniqueFd make_memfd(const ProbeSettings& settings) {
  UniqueFd memfd(memfd_create(kProcessName, MFD_CLOEXEC));
  if (!memfd || lseek(memfd.get(), sizeof(ProbeSharedMemory), SEEK_SET) < 0 ||
      !write_fully(memfd.get(), encode_probe_settings(settings))) {
    fail_errno("cannot create memory for a probe");
  }
  return memfd;
}

int start_child(const char* command, int memfd, int socket, int table_pool) {
  return start_own_program({kProcessName, command, std::to_string(memfd), std::to_string(socket)},
                           std::array{memfd, socket, table_pool});
}

}  // namespace

std::string_view unfit_for_guest_stacks(const perfdata::Attr& attr) {
  const bool is_clock = perfdata::is_clock_event(attr);
  if (!is_clock && !is_cycles_event(attr)) {
    return "the first event must be cycles, cpu-clock or task-clock";
  }
  // Intel turns PEBS off in a guest, and AMD makes such an event IBS.
  if (!is_clock && attr.precision() > 0)
    return "a precise event cannot sample a guest; leave out the modifier p or P";
  // The kernel judges a timer's sample by the host's registers.
  if (is_clock && attr.has(perfdata::AttrFlag::ExcludeKernel))
    return "a clock that leaves the kernel out sees no guest; leave out the modifier u or "
           "--all-user";
  if (attr.has(perfdata::AttrFlag::ExcludeGuest)) return "the first event leaves guests out";
  if (attr.samples(PERF_SAMPLE_READ)) return "the first event has the modifier S";
  if (attr.period_or_frequency == 0) return "the first event takes no samples";
  return {};
}

Probe::Probe(const ProbeSettings& settings, const std::optional<kvm::KvmMemslots>& memslots,
             Diagnostics& diagnostics)
    : vmm_(settings.vmm),
      clock_(settings.clock),
      diagnostics_(diagnostics),
      memfd_(make_memfd(settings)),
      memory_(map_probe_memory(memfd_.get())),
      shared_(*reinterpret_cast<ProbeSharedMemory*>(memory_.bytes().data())) {
  update_memslots(memslots);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_errno("cannot create a socket for the probe of VM {}", vmm_);
  }
  socket_ = UniqueFd(ends[0]);
  const UniqueFd far_end(ends[1]);
  pid_ = start_child(kProbeCommand, memfd_.get(), far_end.get(), settings.table_pool);
  if (pid_ < 0) fail_errno("cannot start the probe of VM {}", vmm_);
}

Probe::~Probe() {
  if (socket_) reap_and_restore(kPatience);
}

void Probe::set_sampling(Sampled sampled) {
  const uint64_t now = clock_time(clock_);
  if (sampled.waits != (shared_.waits_until == UINT64_MAX)) {
    if (sampled.waits) shared_.waits_since = now;
    shared_.waits_until = sampled.waits ? UINT64_MAX : now;
  }
  if (sampled.holds != shared_.may_hold) {
    // There may be any number of pauses, so each thread gets its interval again.
    for (TraceInterval& interval : shared_.intervals()) {
      if (sampled.holds && interval.end != UINT64_MAX && !interval.changes.any())
        interval.start = UINT64_MAX;
    }
    shared_.may_hold = sampled.holds;
    shared_.is_switching = true;
  }
  shared_.note_activity(now);
  rouse();
}

void Probe::rouse() const { send(fd(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

void Probe::update_memslots(const std::optional<kvm::KvmMemslots>& memslots) {
  if (!memslots || memslots == memslots_) return;
  shared_.memslots.publish(*memslots);
  memslots_ = memslots;
}

void Probe::receive(const Receiver& receiver) {
  const auto deliver = [&](ProbeMessage kind, Bytes payload) {
    if (kind == ProbeMessage::Sample) return receiver.sample(payload);
    if (kind == ProbeMessage::Table) return receiver.table(payload);
    if (kind == ProbeMessage::Note) return receiver.note(Diagnostic::unpack(payload));
    if (auto report = decode_watch_report(payload)) receiver.report(std::move(*report));
  };
  if (socket_ && !inbox_.receive(fd(), deliver)) reap_and_restore(kPatience);
}

bool Probe::covers(int tid, uint64_t time) {
  for (TraceInterval& interval : shared_.intervals()) {
    if (interval.changes.tid != tid || time < interval.start || time >= interval.end) continue;
    interval.has_run = true;
    return true;
  }
  return false;
}

void Probe::kill_if_stopped() const {
  if (has_ended() || shared_.intervals().empty()) return;
  siginfo_t stop{};
  waitid(P_PID, static_cast<id_t>(pid_), &stop, WSTOPPED | WNOHANG | WNOWAIT);
  if (stop.si_pid == pid_) kill(pid_, SIGKILL);
}

void Probe::ask_to_stop() const { shutdown(fd(), SHUT_WR); }

void Probe::stop(const Receiver& receiver) {
  ask_to_stop();
  while (socket_) {
    pollfd watched{.fd = fd(), .events = POLLIN, .revents = 0};
    if (poll(&watched, 1, static_cast<int>(kPatience.count())) == 0) return reap_and_restore({});
    receive(receiver);
  }
}

uint64_t Probe::cpu_time() const { return has_ended() ? reaped_cpu_time_ : process_cpu_time(pid_); }

// True when the child ended in good order.
bool Probe::reap(int pid, milliseconds patience) {
  const ReapedChild child = reap_child(pid, patience);
  reaped_cpu_time_ += child.cpu_time;
  return child.ended_well;
}

void Probe::reap_and_restore(milliseconds patience) {
  socket_ = {};
  if (reap(pid_, patience)) return;
  for (TraceInterval& interval : shared_.intervals()) {
    if (interval.end == UINT64_MAX) interval.end = interval.last_sample + 1;
  }
  if (has_changes()) {
    const int successor = start_child(kRestoreCommand, memfd_.get(), -1, -1);
    if (successor > 0) reap(successor, kPatience);
  }
  diagnostics_.count(kProbeDied, vmm_);
  if (has_changes()) diagnostics_.count(kVmmNotRestored, vmm_);
}

bool Probe::has_changes() const {
  return std::ranges::any_of(shared_.intervals(),
                             [](const TraceInterval& interval) { return interval.changes.any(); });
}

}  // namespace kvmprof::probe
