#pragma once

#include <deque>
#include <memory>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/store/symbol_store.h"

namespace kvmprof::resolve {

struct Thread {
  int32_t pid = -1;
  Name comm = nullptr;
  bool exited = false;
  std::shared_ptr<AddressSpace> mm;  // shared by the threads of a process
};

// The host's threads as they are at the present record.
class Threads {
 public:
  explicit Threads(CommHistory& comms);

  // Synthesizes a thread that no record has described. The reference lasts until the next call.
  Thread& get(int32_t pid, int32_t tid);
  std::optional<int32_t> process_of(int32_t tid) const {
    const auto found = threads_.find(tid);
    return found == threads_.end() ? std::nullopt : std::optional(found->second.pid);
  }

  void apply(const perfdata::CommRecord& comm);
  void apply(const perfdata::TaskRecord& task);

  // Starts the history of names anew.
  void move_to(SymbolStore& store);

 private:
  Thread& add(int32_t pid, int32_t tid, std::shared_ptr<AddressSpace> mm, Name comm = nullptr);
  void fork(const perfdata::TaskRecord& task);
  void exit(int32_t tid);

  CommHistory* comms_;
  absl::flat_hash_map<int32_t, Thread> threads_;
  std::deque<int32_t> exited_;
};

}  // namespace kvmprof::resolve
