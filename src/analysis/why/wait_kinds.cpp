// What the functions of Linux and of the usual runtimes say about a task that sleeps in them.
#include "why/wait_kinds.h"

#include <algorithm>
#include <initializer_list>
#include <span>

namespace kvmprof::analysis {
namespace {

using Parts = std::initializer_list<std::string_view>;

// Parts of names, since versions and compilers add prefixes and suffixes.
bool has_part(std::string_view name, Parts parts) {
  return std::ranges::any_of(parts,
                             [&](auto part) { return name.find(part) != std::string_view::npos; });
}

bool passes(std::span<const std::string> stack, Parts parts) {
  return std::ranges::any_of(stack, [&](const std::string& name) { return has_part(name, parts); });
}

WaitKind kind_of_uninterruptible(std::span<const std::string> kernel) {
  if (passes(kernel, {"kvm_async_pf_task_wait"})) return WaitKind::HostPage;
  // A lock that is taken on the way to a disk is still a wait for the lock.
  if (passes(kernel.first(std::min<size_t>(kernel.size(), 3)), {"mutex_lock", "rwsem_down"})) {
    return WaitKind::KernelLock;
  }
  const bool is_for_disk = passes(
      kernel, {"io_schedule", "wait_for_completion_io", "submit_bio", "blkdev_direct_IO",
               "iomap_dio_rw", "blk_mq_get_tag", "rq_qos_wait", "folio_wait_", "wait_on_page_",
               "wait_on_buffer", "balance_dirty_pages", "jbd2_log_wait_commit", "xlog_wait"});
  return is_for_disk ? WaitKind::Disk : WaitKind::Uninterruptible;
}

WaitKind kind_of_futex(const Cause::Wait& wait) {
  const std::span user =
      std::span(wait.user_stack).first(std::min<size_t>(wait.user_stack.size(), 5));
  if (passes(wait.kernel_stack, {"futex_lock_pi"}) ||
      passes(user, {"mutex_lock", "mutex_timedlock", "lll_lock_wait", "pthread_rwlock_",
                    "lock_contended", "lock_slow"})) {
    return WaitKind::ProgramLock;
  }
  // Of the C library's own waits, only those for locks are reached from a function that it exports.
  const bool is_inside_libc = !user.empty() && has_part(user.front(), {"[libc", "[ld-musl"});
  const bool awaits_work =
      is_inside_libc || passes(user, {"pthread_cond_", "sem_wait", "sem_timedwait", "join",
                                      "futex_abstimed_wait", "runtime.futex", "park", "Condvar"});
  return awaits_work ? WaitKind::Work : WaitKind::Futex;
}

}  // namespace

WaitKind kind_of_wait(const Cause::Wait& wait) {
  const std::span<const std::string> kernel = wait.kernel_stack;
  if (wait.state == 'R') return WaitKind::Vcpu;
  if (wait.state == 'D') {
    // A parent sleeps like this for as long as its child has not called exec.
    return passes(kernel, {"kernel_clone"}) && !passes(kernel, {"copy_process"})
               ? WaitKind::Work
               : kind_of_uninterruptible(kernel);
  }
  if (wait.state == 'T' || wait.state == 't') return WaitKind::Stopped;
  if (wait.state != 'S') return WaitKind::Work;
  if (passes(kernel, {"futex"})) return kind_of_futex(wait);
  if (passes(kernel, {"pipe_write"})) return WaitKind::PipeReader;
  if (passes(kernel, {"pipe_read"})) return WaitKind::PipeWriter;
  if (passes(kernel, {"sk_stream_wait_memory", "sock_alloc_send_pskb", "unix_wait_for_peer"})) {
    return WaitKind::SocketReader;
  }
  if (passes(kernel, {"lock_inode_wait", "do_lock_file_wait", "fcntl_setlk"})) {
    return WaitKind::FileLock;
  }
  return WaitKind::Work;
}

bool is_idle_loop(std::string_view function) {
  return has_part(function, {"poll_idle", "cpu_idle_poll", "safe_halt", "default_idle",
                             "mwait_idle", "intel_idle", "acpi_idle", "do_idle"});
}

}  // namespace kvmprof::analysis
