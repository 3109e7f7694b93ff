#include "machines/threads.h"

#include "kvmprof/base/text.h"

namespace kvmprof::resolve {
namespace {

// A thread is still sampled for a moment after its exit record, so the latest ones are kept.
constexpr size_t kExitedThreadsKept = 4096;

}  // namespace

Threads::Threads(CommHistory& comms) : comms_(&comms) {
  apply(perfdata::CommRecord{.name = "swapper"});
}

Thread& Threads::get(int32_t pid, int32_t tid) {
  if (const auto found = threads_.find(tid); found != threads_.end()) return found->second;
  const bool leads = pid == tid || pid == -1;
  return add(pid, tid, leads ? std::make_shared<AddressSpace>() : get(pid, pid).mm);
}

Thread& Threads::add(int32_t pid, int32_t tid, std::shared_ptr<AddressSpace> mm, Name comm) {
  Thread& thread = threads_[tid];
  thread = {.pid = pid, .comm = comm ? comm : comms_->placeholder(tid), .mm = std::move(mm)};
  comms_->on_new_thread(thread.comm);
  return thread;
}

void Threads::apply(const perfdata::CommRecord& comm) {
  Thread& thread = get(comm.pid, comm.tid);
  const Name name = comms_->intern(printable(comm.name));
  comms_->on_rename(thread.comm, name);
  thread.comm = name;
  // An exec by another thread gives that thread the tid of the leader, which has just exited.
  thread.exited = false;
}

void Threads::apply(const perfdata::TaskRecord& task) { task.exit ? exit(task.tid) : fork(task); }

void Threads::fork(const perfdata::TaskRecord& task) {
  // A parent in another process than the record says is left over from a lost exit.
  if (get(task.parent_pid, task.parent_tid).pid != task.parent_pid) threads_.erase(task.parent_tid);
  const Thread parent = get(task.parent_pid, task.parent_tid);

  std::shared_ptr<AddressSpace> mm;
  if (task.pid == parent.pid) {
    mm = parent.mm;
  } else if (task.pid != task.tid) {
    mm = get(task.pid, task.pid).mm;
  } else {
    mm = std::make_shared<AddressSpace>(task.already_running ? AddressSpace() : *parent.mm);
  }
  add(task.pid, task.tid, std::move(mm),
      comms_->is_placeholder(parent.comm) ? nullptr : parent.comm);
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

void Threads::move_to(SymbolStore& store) {
  const CommHistory& earlier = *std::exchange(comms_, &store.comm_history());
  absl::flat_hash_set<const AddressSpace*> mms;
  for (auto& [tid, thread] : threads_) {
    thread.comm = comms_->import(thread.comm, earlier);
    comms_->on_new_thread(thread.comm);
    if (mms.insert(thread.mm.get()).second) store.keep_mapped(*thread.mm);
  }
}

}  // namespace kvmprof::resolve
