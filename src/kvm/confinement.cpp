#include "kvmprof/kvm/confinement.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/seccomp_filter.h"
#include "kvmprof/kvm/kvm_counters.h"

namespace kvmprof::kvm {
namespace {

constexpr std::string_view kForReading =
    "fstat newfstatat statx readlink readlinkat getdents64 access faccessat faccessat2";
constexpr std::string_view kForWatching =
    "poll ppoll sendto eventfd2 perf_event_open timer_create timer_settime timer_delete rseq "
    "set_robust_list";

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
  filter.allow(SCMP_SYS(process_vm_readv), 0, static_cast<uint32_t>(vmm));
  for (const int command : {F_GETFD, F_SETFD, F_GETFL, F_SETFL})
    filter.allow(SCMP_SYS(fcntl), 1, static_cast<uint32_t>(command));
  if (duty >= Duty::Watching) allow_watching(filter);
  if (duty == Duty::Tracing) allow_tracing(filter, vmm);
  filter.load();
} catch (const Error& error) {
  diagnostics.count(kNotConfined, error.what());
}

}  // namespace kvmprof::kvm
