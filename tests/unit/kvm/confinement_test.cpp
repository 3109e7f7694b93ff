#include "kvmprof/kvm/confinement.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>

#include <gtest/gtest.h>

#include "kvmprof/base/os/file.h"

namespace kvmprof::kvm {
namespace {

// The errno of a call that gives -1 in a confined child, whose VMM is itself. Zero if it works.
int errno_when_confined(Duty duty, const std::function<long()>& call) {
  const int child = fork();
  if (child == 0) {
    Diagnostics diagnostics;
    confine(duty, getpid(), diagnostics);
    _exit(call() == -1 ? errno : 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

long copy_a_word(decltype(process_vm_readv) call, int pid) {
  int word = 0;
  const iovec place{&word, sizeof word};
  return call(pid, &place, 1, &place, 1, 0);
}

TEST(Confinement, LeavesNoWayOut) {
  const int parent = getpid();
  const std::vector<std::function<long()>> refused = {
      [] { return socket(AF_UNIX, SOCK_STREAM, 0); },
      [] { return open("/dev/null", O_WRONLY); },
      [] { return open("/dev/null", O_RDONLY | O_TRUNC); },
      [] { return execl("/bin/false", "false", nullptr); },
      [] { return fork(); },
      [] {
        return mmap(nullptr, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED ? -1
                                                                                             : 0;
      },
      [&] { return kill(parent, 0); },
      [&] { return copy_a_word(process_vm_readv, parent); },
      [] { return ptrace(PTRACE_POKEDATA, getpid(), 0L, 0L); },
  };
  for (const Duty duty : {Duty::Reading, Duty::Watching, Duty::Tracing}) {
    for (size_t i = 0; i < refused.size(); ++i)
      EXPECT_EQ(errno_when_confined(duty, refused[i]), EPERM) << i;
  }
}

TEST(Confinement, AllowsEachDutyItsWork) {
  const auto write_to_vmm = [] { return copy_a_word(process_vm_writev, getpid()); };
  EXPECT_EQ(errno_when_confined(Duty::Reading, [] { return open("/proc/self/maps", O_RDONLY); }),
            0);
  EXPECT_EQ(
      errno_when_confined(Duty::Reading, [] { return copy_a_word(process_vm_readv, getpid()); }),
      0);
  EXPECT_EQ(
      errno_when_confined(Duty::Reading,
                          [] { return list_numbered_entries("/proc/self/fd").empty() ? -1 : 0; }),
      0);
  EXPECT_EQ(errno_when_confined(Duty::Watching, write_to_vmm), EPERM);
  EXPECT_EQ(errno_when_confined(Duty::Tracing, write_to_vmm), 0);
}

}  // namespace
}  // namespace kvmprof::kvm
