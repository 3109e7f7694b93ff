#pragma once

#include <absl/container/flat_hash_set.h>

#include "kvmprof/resolve/store/dso.h"

#include "machines/machines.h"

namespace kvmprof::resolve {

// Has idle workers read the host's symbols while the recording is still being read, for a sink that
// names samples only at the end. A guest's files must wait for the copies that are yet to come.
class SymbolPreloader {
 public:
  SymbolPreloader(Machines& machines, Workers& workers) : machines_(machines), workers_(workers) {}
  SymbolPreloader(const SymbolPreloader&) = delete;
  SymbolPreloader& operator=(const SymbolPreloader&) = delete;
  ~SymbolPreloader() { workers_.withdraw_errands(); }

  // Takes the Dso of each sample's own frame.
  void add(const Dso* dso) {
    if (std::exchange(last_, dso) == dso || !dso || !seen_.insert(dso).second) return;
    const Dso::Description& code = dso->description();
    if (code.kind == Dso::Kind::File && !code.in_guest_program) {
      workers_.offer([file = dso->shared_from_this()] { file->symbols(); });
    } else if (code.kind == Dso::Kind::Kernel && code.machine == MachineId::Host) {
      // Its Dso would settle on the modules that are known by now.
      workers_.offer(machines_.expect_kernel_samples());
    }
  }

 private:
  Machines& machines_;
  Workers& workers_;
  const Dso* last_ = nullptr;
  absl::flat_hash_set<const Dso*> seen_;
};

}  // namespace kvmprof::resolve
