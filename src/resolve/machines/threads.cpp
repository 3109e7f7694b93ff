#include "machines/threads.h"

#include <absl/container/flat_hash_set.h>
#include <fmt/core.h>

#include "kvmprof/base/text.h"

namespace kvmprof::resolve {
namespace {

// A thread is still sampled for a moment after its exit record, so the latest ones are kept.
constexpr size_t kExitedThreadsKept = 4096;

}  // namespace

Threads::Threads(NamePool& names) : names_(names) {
  apply(perfdata::CommRecord{.name = "swapper"});
}

Thread& Threads::get(int32_t pid, int32_t tid) {
  if (const auto found = threads_.find(tid); found != threads_.end()) return found->second;
  const bool leads = pid == tid || pid == -1;
  return add(pid, tid, leads ? std::make_shared<AddressSpace>() : get(pid, pid).space);
}

Name Threads::nameless(int32_t tid) { return names_.intern(fmt::format(":{}", tid)); }

Thread& Threads::add(int32_t pid, int32_t tid, std::shared_ptr<AddressSpace> space, Name comm) {
  Thread& thread = threads_[tid];
  thread = {.pid = pid,
            .comm = comm ? comm : nameless(tid),
            .named = comm != nullptr,
            .space = std::move(space)};
  history_.on_new_thread(thread.comm);
  return thread;
}

void Threads::apply(const perfdata::CommRecord& comm) {
  Thread& thread = get(comm.pid, comm.tid);
  const Name name = names_.intern(printable(comm.name));
  history_.on_rename(thread.comm, name, !thread.named);
  thread.comm = name;
  thread.named = true;
  // An exec by another thread gives that thread the tid of the leader, which has just exited.
  thread.exited = false;
}

void Threads::apply(const perfdata::TaskRecord& task) { task.exit ? exit(task.tid) : fork(task); }

void Threads::fork(const perfdata::TaskRecord& task) {
  // A parent in another process than the record says is left over from a lost exit.
  if (get(task.parent_pid, task.parent_tid).pid != task.parent_pid) threads_.erase(task.parent_tid);
  const Thread parent = get(task.parent_pid, task.parent_tid);

  std::shared_ptr<AddressSpace> space;
  if (task.pid == parent.pid) {
    space = parent.space;
  } else if (task.pid != task.tid) {
    space = get(task.pid, task.pid).space;
  } else {
    space = std::make_shared<AddressSpace>(task.already_running ? AddressSpace() : *parent.space);
  }
  add(task.pid, task.tid, std::move(space), parent.named ? parent.comm : nullptr);
}

void Threads::exit(int32_t tid) {
  const auto found = threads_.find(tid);
  if (found == threads_.end()) return;
  found->second.exited = true;
  exited_.push_back(tid);
  if (exited_.size() <= kExitedThreadsKept) return;
  const auto oldest = threads_.find(exited_.front());
  if (oldest != threads_.end() && oldest->second.exited) threads_.erase(oldest);
  exited_.pop_front();
}

void Threads::renew(TableCompactor& compactor) {
  history_ = {};
  absl::flat_hash_set<const AddressSpace*> spaces;
  for (auto& [tid, thread] : threads_) {
    thread.comm = compactor.carry(thread.comm);
    history_.on_new_thread(thread.comm);
    if (spaces.insert(thread.space.get()).second) compactor.keep(*thread.space);
  }
}

}  // namespace kvmprof::resolve
