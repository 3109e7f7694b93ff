#include "why/wait_kinds.h"

#include <gtest/gtest.h>

namespace kvmprof::analysis {
namespace {

WaitKind kind_of(char state, std::vector<std::string> kernel, std::vector<std::string> user = {}) {
  return kind_of_wait(
      {.state = state, .kernel_stack = std::move(kernel), .user_stack = std::move(user)});
}

TEST(WaitKinds, TellsUninterruptibleWaitsApart) {
  EXPECT_EQ(kind_of('D', {"folio_wait_bit_common", "filemap_read"}), WaitKind::Disk);
  EXPECT_EQ(kind_of('D', {"rwsem_down_write_slowpath", "down_write", "submit_bio"}),
            WaitKind::KernelLock);
  EXPECT_EQ(kind_of('D', {"kvm_async_pf_task_wait_schedule"}), WaitKind::HostPage);
  EXPECT_EQ(kind_of('D', {"rpc_wait_bit_killable"}), WaitKind::Uninterruptible);
  EXPECT_EQ(kind_of('D', {"kernel_clone", "__do_sys_vfork"}), WaitKind::Work);
}

TEST(WaitKinds, TellsALockFromAWaitForWork) {
  const std::vector<std::string> futex = {"futex_wait_queue", "futex_wait", "do_futex"};
  EXPECT_EQ(kind_of('S', futex, {"[libc.so.6]", "pthread_mutex_lock"}), WaitKind::ProgramLock);
  EXPECT_EQ(kind_of('S', futex, {"[libc.so.6]", "pthread_cond_wait"}), WaitKind::Work);
  EXPECT_EQ(kind_of('S', futex, {"[libc.so.6]", "[libc.so.6]", "main"}), WaitKind::Work);
  EXPECT_EQ(kind_of('S', futex, {"runtime.futex", "runtime.notesleep"}), WaitKind::Work);
  EXPECT_EQ(kind_of('S', futex, {"syscall", "[server]"}), WaitKind::Futex);
  EXPECT_EQ(kind_of('S', {"do_epoll_wait"}, {"epoll_wait"}), WaitKind::Work);
  EXPECT_EQ(kind_of('S', {"anon_pipe_write", "vfs_write"}), WaitKind::PipeReader);
}

TEST(Diagnosis, PutsWaitsThatMayBeNormalLastAndKeepsPagingOfAnySize) {
  Diagnosis diagnosis{.duration = 1'000'000'000};
  diagnosis.add({1'000'000'000, Cause::Wait{.kind = WaitKind::Futex}});
  diagnosis.add({1'000, Cause::Memory{.major_faults = 10}});
  diagnosis.add({2'000, Cause::Memory{.major_faults = 11}});
  diagnosis.add({99'999'999, Cause::Steal{}});
  diagnosis.add({300'000'000, Cause::Wait{.kind = WaitKind::Disk}});
  std::vector<uint64_t> times;
  times.reserve(diagnosis.causes.size());
  for (const Cause& cause : diagnosis.causes) times.push_back(cause.time);
  EXPECT_EQ(times, (std::vector<uint64_t>{300'000'000, 2'000, 1'000'000'000}));
}

}  // namespace
}  // namespace kvmprof::analysis
