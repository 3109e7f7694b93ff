#pragma once

#include <cstdint>
#include <optional>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/store/symbol_store.h"

namespace kvmprof::resolve {

// What the recorder has told of one guest's tasks and of their address spaces.
class GuestProcesses {
 public:
  struct Running {
    int32_t pid = -1;
    int32_t tid = -1;
    Name comm = nullptr;
    const AddressSpace* space = nullptr;  // none without maps; lasts until the next change
  };

  void announce(const perfdata::GuestTask& task, Name comm, uint64_t time);
  // A mapping without a Dso makes its range unknown.
  void map(uint64_t space, const Mapping& mapping);
  void end(uint64_t space) { spaces_.erase(space); }

  // The task that was announced for this very sample. Any sample of its vCPU uses it up.
  std::optional<Running> take_task(const perfdata::Sample& sample);

  void move_between(SymbolStore& earlier, SymbolStore& store);

 private:
  struct Announcement {
    uint64_t time = 0;
    uint64_t space = 0;
    Running task;
  };

  absl::flat_hash_map<int32_t, Announcement> announced_;  // by the tid of the vCPU's thread
  absl::flat_hash_map<uint64_t, AddressSpace> spaces_;
};

}  // namespace kvmprof::resolve
