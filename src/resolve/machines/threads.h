#pragma once

#include <deque>
#include <memory>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/interner.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/machines/comm_history.h"
#include "kvmprof/resolve/store/table_compactor.h"

namespace kvmprof::resolve {

struct Thread {
  int32_t pid = -1;
  Name comm = nullptr;
  bool named = false;  // otherwise its comm is ":TID"
  bool exited = false;
  std::shared_ptr<AddressSpace> space;  // shared by the threads of a process
};

// The host's threads as they are at the present record.
class Threads {
 public:
  explicit Threads(NamePool& names);

  // Makes up a thread that no record has described. The reference lasts until the next call.
  Thread& get(int32_t pid, int32_t tid);

  void apply(const perfdata::CommRecord& comm);
  void apply(const perfdata::TaskRecord& task);

  // perf's name for a thread that has none.
  Name nameless(int32_t tid);
  const CommHistory& history() const { return history_; }

  // Starts the history anew.
  void renew(TableCompactor& compactor);

 private:
  Thread& add(int32_t pid, int32_t tid, std::shared_ptr<AddressSpace> space, Name comm = nullptr);
  void fork(const perfdata::TaskRecord& task);
  void exit(int32_t tid);

  NamePool& names_;
  absl::flat_hash_map<int32_t, Thread> threads_;
  std::deque<int32_t> exited_;
  CommHistory history_;
};

}  // namespace kvmprof::resolve
