#include "front/front_sandbox.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/seccomp_filter.h"

namespace kvmprof::http {
namespace {

constexpr id_t kNobody = 65534;

// Clients decide how much this process works, so it must not get ahead of vCPUs, and it is the one
// to go when memory runs out.
void stand_back() {
  const sched_param ordinary{};
  sched_setscheduler(0, SCHED_OTHER, &ordinary);
  const UniqueFd score(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
  write_fully(score.get(), as_bytes("1000"));
}

void become_nobody() {
  if (setgroups(0, nullptr) == 0 && setresgid(kNobody, kNobody, kNobody) == 0 &&
      setresuid(kNobody, kNobody, kNobody) == 0) {
    return;
  }
  // Any other user lacks the right as a rule, and has no privileges once the capabilities are gone.
  if (getuid() != 0 && geteuid() != 0) return;
  fail("the HTTP process cannot give up root: {}; it needs CAP_SETUID, CAP_SETGID and the uid {}",
       errno_text(errno), kNobody);
}

}  // namespace

void give_up_privileges() {
  const pid_t parent = getppid();
  stand_back();
  if (chdir("/") != 0) fail_errno("the HTTP process cannot leave its folder");
  for (long capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0;) ++capability;
  become_nobody();

  // The ambient set empties with the others.
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  if (syscall(SYS_capset, &header, none.data()) != 0)
    fail_errno("the HTTP process cannot drop its capabilities");

  // The kernel resets both of these whenever an id changes.
  prctl(PR_SET_DUMPABLE, 0L);
  prctl(PR_SET_PDEATHSIG, long{SIGKILL});
  if (getppid() != parent) _exit(1);
}

void filter_front_calls() {
  SeccompFilter filter;
  filter.allow_all(
      "accept4 dup recvfrom recvmsg sendfile shutdown getsockname getpeername epoll_ctl epoll_wait "
      "epoll_pwait gettimeofday time");
  // With MSG_FASTOPEN, sending connects a socket.
  filter.allow(SCMP_SYS(sendto), 3, 0, MSG_FASTOPEN);
  filter.allow(SCMP_SYS(sendmsg), 2, 0, MSG_FASTOPEN);
  filter.allow(SCMP_SYS(setsockopt), 1, IPPROTO_TCP);
  filter.allow(SCMP_SYS(getsockopt), 1, SOL_SOCKET);
  filter.load();
}

}  // namespace kvmprof::http
