#include "kvmprof/kvm/confinement.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/kvm/kvm_counters.h"

namespace kvmprof::kvm {
namespace {

// System calls that are allowed with any arguments. Sanitizers test addresses by writing to a pipe.
constexpr std::string_view kForReading =
    "read pread64 write writev lseek close fstat newfstatat statx readlink readlinkat getdents64 "
    "access faccessat faccessat2 pipe pipe2 brk munmap mremap madvise futex clock_gettime "
    "clock_nanosleep "
    "getpid gettid getuid geteuid getrandom sched_yield sched_getaffinity rt_sigaction "
    "rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit exit_group";
constexpr std::string_view kForWatching =
    "poll ppoll sendto eventfd2 perf_event_open timer_create timer_settime timer_delete rseq "
    "set_robust_list";

class SeccompFilter {
 public:
  SeccompFilter() : filter_(seccomp_init(SCMP_ACT_ERRNO(EPERM))) {}

  void allow_all(std::string_view names) {
    for (const std::string_view name : split(names, ' ')) {
      check(seccomp_rule_add(filter_.get(), SCMP_ACT_ALLOW,
                             seccomp_syscall_resolve_name(std::string(name).c_str()), 0));
    }
  }
  // Where an argument, counted from zero, has this value in the bits of `mask`.
  void allow(int call, unsigned argument, uint64_t value, uint64_t mask = UINT32_MAX) {
    const scmp_arg_cmp test{argument, SCMP_CMP_MASKED_EQ, mask, value};
    check(seccomp_rule_add_array(filter_.get(), SCMP_ACT_ALLOW, call, 1, &test));
  }
  void pretend_absent(int call) {
    check(seccomp_rule_add(filter_.get(), SCMP_ACT_ERRNO(ENOSYS), call, 0));
  }

  // libseccomp sets no_new_privs first.
  void load() { check(seccomp_load(filter_.get())); }

 private:
  static void check(int result) {
    if (result < 0) fail("cannot set a seccomp filter: {}", errno_text(-result));
  }

  CHandle<void, seccomp_release> filter_;
};

void allow_watching(SeccompFilter& filter) {
  filter.allow_all(kForWatching);
  // A filter cannot see the flags of clone3, and glibc falls back to clone.
  filter.pretend_absent(SCMP_SYS(clone3));
  filter.allow(SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD);
}

void allow_tracing(SeccompFilter& filter, int vmm) {
  filter.allow_all("waitid");
  for (const int command : {F_SETSIG, F_SETOWN_EX})
    filter.allow(SCMP_SYS(fcntl), 1, static_cast<uint32_t>(command));
  filter.allow(SCMP_SYS(process_vm_writev), 0, static_cast<uint32_t>(vmm));
  for (const auto request : {PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_CONT, PTRACE_LISTEN,
                             PTRACE_DETACH, PTRACE_GETREGS, PTRACE_POKEUSER, PTRACE_GETSIGINFO,
                             PTRACE_PEEKSIGINFO, PTRACE_GETSIGMASK, PTRACE_SETSIGMASK}) {
    filter.allow(SCMP_SYS(ptrace), 0, request);
  }
  filter.allow(SCMP_SYS(ioctl), 1, PERF_EVENT_IOC_ENABLE);
  filter.allow(SCMP_SYS(ioctl), 1, PERF_EVENT_IOC_DISABLE);
  filter.allow(SCMP_SYS(sched_setscheduler), 0, 0);
  filter.allow(SCMP_SYS(setpriority), 1, 0);
}

// CAP_SYS_ADMIN opens /proc/PID/map_files and events on kernels that have no capabilities for
// those.
void drop_capabilities(Duty duty, int vmm) {
  const auto bits = [](auto... numbers) { return ((uint64_t{1} << numbers) | ...); };
  uint64_t needed = bits(CAP_SYS_PTRACE, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH,
                         CAP_CHECKPOINT_RESTORE, CAP_SYS_ADMIN);
  if (duty >= Duty::Watching) needed |= bits(CAP_PERFMON, CAP_IPC_LOCK, CAP_SYS_NICE);
  if (vmm == 0) needed = 0;

  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> halves{};
  // Without CAP_SYS_PTRACE, a process may read only those that have no capability which it lacks.
  if (syscall(SYS_capget, &header, halves.data()) != 0 ||
      (vmm != 0 && (halves[0].effective & bits(CAP_SYS_PTRACE)) == 0))
    return;
  for (__user_cap_data_struct& half : halves) {
    half.effective = half.permitted = half.effective & static_cast<uint32_t>(needed);
    half.inheritable = 0;
    needed >>= 32;
  }
  if (syscall(SYS_capset, &header, halves.data()) != 0) fail_errno("cannot drop capabilities");
}

}  // namespace

void confine(Duty duty, int vmm, Diagnostics& diagnostics) try {
  drop_capabilities(duty, vmm);
  SeccompFilter filter;
  filter.allow_all(kForReading);
  filter.allow(SCMP_SYS(openat), 2, O_RDONLY, O_ACCMODE | O_CREAT | O_TRUNC);
  filter.allow(SCMP_SYS(mmap), 2, 0, PROT_EXEC);
  filter.allow(SCMP_SYS(mprotect), 2, 0, PROT_EXEC);
  filter.allow(SCMP_SYS(process_vm_readv), 0, static_cast<uint32_t>(vmm));
  filter.allow(SCMP_SYS(tgkill), 0, static_cast<uint32_t>(getpid()));
  for (const int command : {F_GETFD, F_SETFD, F_GETFL, F_SETFL})
    filter.allow(SCMP_SYS(fcntl), 1, static_cast<uint32_t>(command));
  if (duty >= Duty::Watching) allow_watching(filter);
  if (duty == Duty::Tracing) allow_tracing(filter, vmm);
  filter.load();
} catch (const Error& error) {
  diagnostics.count(kNotConfined, error.what());
}

void close_descriptors_but(std::span<const int> kept) {
  for (const int fd : list_numbered_entries("/proc/self/fd")) {
    if (std::ranges::find(kept, fd) == kept.end()) close(fd);
  }
  // A library that prints must not hit a descriptor of ours.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR | O_CLOEXEC);
  }
}

}  // namespace kvmprof::kvm
