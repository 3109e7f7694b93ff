#include "kvmprof/base/os/seccomp_filter.h"

#include <sys/mman.h>
#include <unistd.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::inline base {
namespace {

// Sanitizers test addresses by writing to a pipe.
constexpr std::string_view kForAnyProcess =
    "read pread64 write writev lseek close pipe pipe2 brk munmap mremap madvise futex "
    "clock_gettime clock_nanosleep getpid gettid getuid geteuid getrandom sched_yield "
    "sched_getaffinity rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit "
    "exit_group";

void check_seccomp(int result) {
  if (result < 0) fail("cannot set a seccomp filter: {}", errno_text(-result));
}

}  // namespace

SeccompFilter::SeccompFilter() : filter_(seccomp_init(SCMP_ACT_ERRNO(EPERM))) {
  allow_all(kForAnyProcess);
  allow(SCMP_SYS(mmap), 2, 0, PROT_EXEC);
  allow(SCMP_SYS(mprotect), 2, 0, PROT_EXEC);
  allow(SCMP_SYS(tgkill), 0, static_cast<uint32_t>(getpid()));
}

void SeccompFilter::allow_all(std::string_view names) {
  for (const std::string_view name : split(names, ' ')) {
    check_seccomp(seccomp_rule_add(filter_.get(), SCMP_ACT_ALLOW,
                                   seccomp_syscall_resolve_name(std::string(name).c_str()), 0));
  }
}

void SeccompFilter::allow(int call, unsigned argument, uint64_t value, uint64_t mask) {
  const scmp_arg_cmp test{argument, SCMP_CMP_MASKED_EQ, mask, value};
  check_seccomp(seccomp_rule_add_array(filter_.get(), SCMP_ACT_ALLOW, call, 1, &test));
}

void SeccompFilter::pretend_absent(int call) {
  check_seccomp(seccomp_rule_add(filter_.get(), SCMP_ACT_ERRNO(ENOSYS), call, 0));
}

void SeccompFilter::load() { check_seccomp(seccomp_load(filter_.get())); }

}  // namespace kvmprof::inline base
