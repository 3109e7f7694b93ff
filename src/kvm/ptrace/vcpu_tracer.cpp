#include "kvmprof/kvm/ptrace/vcpu_tracer.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/process_maps.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/text.h"

#include "discover/vcpu_threads.h"
#include "ptrace/traced_thread.h"
#include "x86/register_capture.h"

namespace kvmprof::kvm {
namespace {

using Stop = TracedThread::Stop;

// How often, and how far apart, to look for a good moment to put things back.
constexpr int kSettlingTries = 50;
constexpr std::chrono::milliseconds kSettlingPause{1};

// Through the VMM's folder, so that a tid which another process has taken over is not found.
ProcessStatus thread_status(int pid, int tid) {
  return ProcessStatus(tid, fmt::format("/proc/{}/task", pid));
}

// SIGWINCH and SIGURG are ignored by default. Two of a kind that wait for one thread merge, so one
// that the VMM has no use for is best: SIGWINCH goes to processes, while some runtimes send SIGURG
// to threads. A signal that is pending until the VMM unblocks it is of no use to us.
int choose_signal(const ProcessStatus& status) {
  int chosen = 0;
  for (const int signal : {SIGWINCH, SIGURG}) {
    if (status.lists("SigPnd", signal) || status.lists("ShdPnd", signal)) continue;
    if (!status.lists("SigCgt", signal)) return signal;
    if (chosen == 0) chosen = signal;
  }
  return chosen;
}

// A dirty ring is mapped under the same name, at a later offset.
std::vector<ProcessMapping> find_run_pages(int pid) {
  std::vector<ProcessMapping> pages =
      parse_process_maps(try_read_file(fmt::format("/proc/{}/maps", pid)).value_or(""));
  std::erase_if(pages, [](const ProcessMapping& page) {
    return !page.path.starts_with(kVcpuInode) || page.offset != 0 || !page.shared;
  });
  return pages;
}

// Nothing for a thread that has ended, or that we know under the id it had before an exec.
std::optional<TracedThread> seize(int pid, int tid) {
  if (!thread_status(pid, tid).has_mm()) return std::nullopt;
  if (std::optional<TracedThread> thread = TracedThread::seize(tid)) return thread;
  const int code = errno;
  const ProcessStatus status = thread_status(pid, tid);
  if (!status.has_mm()) return std::nullopt;
  if (const uint32_t tracing_thread = status.number("TracerPid").value_or(0)) {
    const auto tracer = static_cast<int>(
        ProcessStatus(static_cast<int>(tracing_thread)).number("Tgid").value_or(0));
    if (tracer == getpid()) return std::nullopt;
    throw Error(
        fmt::format("another tracer, {} ({}), is attached to a vCPU; stacks begin when it detaches",
                    printable(read_line(fmt::format("/proc/{}/comm", tracer))), tracer),
        EBUSY);
  }
  fail(
      "cannot trace its vCPUs: {}; that takes CAP_SYS_PTRACE, and kernel.yama.ptrace_scope below 3",
      errno_text(code));
}

}  // namespace

class VcpuTracer::Attachment {
 public:
  Attachment(int pid, VcpuChanges& changes) : pid_(pid), changes_(changes) {
    const ProcessStatus status = thread_status(pid, changes.tid);
    signal_ = changes.signal != 0 ? changes.signal.load() : choose_signal(status);
    has_seccomp_filter_ = status.number("Seccomp") > 0U;
    run_pages_ = find_run_pages(pid);
    thread_ = seize(pid, changes.tid);
  }

  int signal() const { return signal_; }

  bool hold() {
    while (thread_ && !held_) {
      thread_->interrupt();
      while (!take_stop()) continue;
      if (held_->kind == Stop::Kind::Signal && !must_leave()) pass();
    }
    return thread_.has_value();
  }

  bool prepare(int fd) {
    if (signal_ == 0) fail("the VMM keeps both SIGURG and SIGWINCH pending");
    changes_.signalling_fd = fd;
    changes_.signal = signal_;
    if (held_->kind != Stop::Kind::Trap) return false;
    const std::optional<int> vcpu_fd = stopped_call(thread_->tid()).vcpu_fd;
    if (!vcpu_fd) return false;
    request_registers(run_page_of(*vcpu_fd));
    if ((thread_->signal_mask() & signal_bit(signal_)) != 0) {
      changes_.unblocked_signal = signal_;
      set_blocked(signal_, false);
    }
    return true;
  }

  Wakeup wait() {
    if (!take_stop()) return Wakeup::Nothing;
    if (signalled_) return Wakeup::Held;
    if (must_leave()) return Wakeup::Over;
    pass();
    return Wakeup::Nothing;
  }

  bool signal_is_on_its_way() const {
    const ProcessStatus status = thread_status(pid_, changes_.tid);
    return status.lists("SigPnd", signal_) && !status.lists("SigBlk", signal_);
  }

  RunPage run_page() const { return {pid_, VmmAddress(changes_.run_page)}; }

  void resume(bool in_guest) {
    if (!in_guest) guard_timed_wait();
    thread_->resume();
    held_.reset();
  }

  void hold_to_leave() {
    // The VMM may have unmapped the page. Asking takes too long to do with the thread held.
    if (!held_ && changes_.added_requests != 0) run_pages_ = find_run_pages(pid_);
    hold();
  }

  void release() {
    hold_to_leave();
    for (int tries = 0; hold() && !must_leave() && !is_settled() && tries < kSettlingTries;
         ++tries) {
      resume(false);
      std::this_thread::sleep_for(kSettlingPause);
    }
    if (thread_) discard_our_last_signal();
    if (thread_) put_back_and_detach();
    changes_.added_requests = 0;
    changes_.unblocked_signal = 0;
    changes_.signal = 0;
  }

 private:
  // False when the caller got a signal first. Our own signal is as good as a trap.
  bool take_stop() {
    held_ = thread_->wait();
    if (!held_) return false;
    signalled_ = held_->signal == signal_ && signal_ != 0 && is_ours(thread_->signal_info());
    if (signalled_) held_ = Stop{.kind = Stop::Kind::Trap};
    if (held_->kind == Stop::Kind::Gone) thread_.reset();
    return true;
  }

  bool is_ours(const siginfo_t& info) const {
    return info.si_signo == signal_ && info.si_code == POLL_IN &&
           info.si_fd == changes_.signalling_fd;
  }

  // A signal that the thread had blocked got through, and must go back to waiting.
  bool must_leave() const {
    return held_->kind == Stop::Kind::Gone || held_->kind == Stop::Kind::Exec ||
           (held_->kind == Stop::Kind::Signal && held_->signal == changes_.unblocked_signal);
  }

  void pass() {
    thread_->pass(*held_);
    held_.reset();
  }

  // In a signal handler the mask would not last.
  bool is_settled() const {
    if (held_->kind == Stop::Kind::GroupStop || !changes_.any()) return true;
    const StoppedCall call = stopped_call(thread_->tid());
    return call.vcpu_fd || call.was_waiting;
  }

  void set_blocked(int signal, bool blocked) const {
    const uint64_t others = thread_->signal_mask() & ~signal_bit(signal);
    thread_->set_signal_mask(blocked ? others | signal_bit(signal) : others);
  }

  bool has_signal_of_ours_to_take() const {
    return thread_ && signal_ != 0 && (thread_->signal_mask() & signal_bit(signal_)) == 0 &&
           std::ranges::any_of(thread_->pending_signals(),
                               [this](const siginfo_t& info) { return is_ours(info); });
  }

  void run_to_next_stop() {
    thread_->resume(held_->signal);
    while (!take_stop()) continue;
  }

  // Left pending, our signal would outlast us. The thread takes it before it runs any code, and
  // takes its own signals before those of its process. Detaching renews a group stop.
  void discard_our_last_signal() {
    if (must_leave() && held_->kind == Stop::Kind::Signal && has_signal_of_ours_to_take()) {
      set_blocked(signal_, true);
      thread_->interrupt();
      run_to_next_stop();
      if (!thread_ || !thread_status(pid_, thread_->tid()).lists("ShdPnd", signal_)) return;
      set_blocked(signal_, false);
    }
    for (int tries = 0; tries < kSettlingTries; ++tries) {
      if (held_->kind == Stop::Kind::Signal || !has_signal_of_ours_to_take()) return;
      run_to_next_stop();
    }
  }

  void put_back_and_detach() {
    const bool is_mapped = std::ranges::any_of(run_pages_, [this](const ProcessMapping& page) {
      return page.range.start == changes_.run_page;
    });
    if (changes_.added_requests != 0 && is_mapped && held_->kind != Stop::Kind::Exec) {
      run_page().withdraw_requests(changes_.added_requests);
    }
    if (changes_.unblocked_signal != 0) set_blocked(changes_.unblocked_signal, true);
    guard_timed_wait();
    // The kernel queues a signal anew if it is blocked by now.
    thread_->detach(held_->signal);
  }

  void guard_timed_wait() const {
    if (has_seccomp_filter_) avoid_restart_syscall(thread_->tid());
  }

  VmmAddress run_page_of(int vcpu_fd) const {
    const std::string name = read_link(fmt::format("/proc/{}/fd/{}", pid_, vcpu_fd));
    if (std::ranges::count(run_pages_, name, &ProcessMapping::path) != 1) {
      fail("cannot tell which of the VMM's mappings is the kvm_run page of a vCPU");
    }
    return VmmAddress(std::ranges::find(run_pages_, name, &ProcessMapping::path)->range.start);
  }

  void request_registers(VmmAddress page) {
    changes_.run_page = page.value;
    const std::optional<uint64_t> missing = run_page().missing_requests();
    changes_.added_requests = missing.value_or(0);
    if (!missing || !run_page().add_requests(*missing)) {
      fail_errno("cannot ask KVM for the registers of a vCPU");
    }
  }

  int pid_;
  VcpuChanges& changes_;
  int signal_ = 0;
  bool has_seccomp_filter_ = false;
  std::vector<ProcessMapping> run_pages_;
  std::optional<TracedThread> thread_;  // none once it is gone
  std::optional<Stop> held_;
  bool signalled_ = false;  // whether the last stop was for our signal
};

VcpuTracer::VcpuTracer(int pid, VcpuChanges& changes)
    : attachment_(std::make_unique<Attachment>(pid, changes)) {}

VcpuTracer::~VcpuTracer() { attachment_->release(); }

int VcpuTracer::signal() const { return attachment_->signal(); }
bool VcpuTracer::hold() { return attachment_->hold(); }
void VcpuTracer::hold_to_leave() { attachment_->hold_to_leave(); }
bool VcpuTracer::prepare(int fd) { return attachment_->prepare(fd); }
VcpuTracer::Wakeup VcpuTracer::wait() { return attachment_->wait(); }
bool VcpuTracer::signal_is_on_its_way() const { return attachment_->signal_is_on_its_way(); }
std::optional<guest::VcpuState> VcpuTracer::registers() const {
  return attachment_->run_page().registers();
}
void VcpuTracer::resume(bool in_guest) { attachment_->resume(in_guest); }

}  // namespace kvmprof::kvm
