#pragma once

#include <memory>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/perfdata/header/metadata.h"
#include "kvmprof/resolve/store/comm_history.h"
#include "kvmprof/resolve/store/symbolizer.h"
#include "kvmprof/resolve/store/vm_lives.h"

namespace kvmprof::resolve {

class AddressSpace;

// Owns what samples refer to: stacks, Dsos, names and VMs. A store only grows, so every id, name
// and pointer from it lasts as long as it does. A recording has one store; a run with no end has
// one for each epoch, and stores share the Dsos and VMs that they have in common. For one thread.
class SymbolStore {
 public:
  SymbolStore(const perfdata::Metadata& metadata, const NamingSettings& naming, Workers& workers,
              Diagnostics& diagnostics)
      : metadata_(metadata),
        workers_(workers),
        diagnostics_(diagnostics),
        symbolizer_(stacks_, naming, workers) {}
  SymbolStore(const SymbolStore&) = delete;
  SymbolStore& operator=(const SymbolStore&) = delete;

  const perfdata::Metadata& metadata() const { return metadata_; }
  Workers& workers() { return workers_; }
  Diagnostics& diagnostics() { return diagnostics_; }

  Stacks& stacks() { return stacks_; }
  Symbolizer& symbolizer() { return symbolizer_; }
  CommHistory& comm_history() { return comm_history_; }
  VmLives& vm_lives() { return vm_lives_; }
  std::vector<const RecordedVm*> vms() const { return vm_lives_.sampled(); }

  const Dso* keep(std::shared_ptr<const Dso> dso);
  void keep_mapped(const AddressSpace& space);
  // Each Dso that a frame fell in, in order of first appearance.
  std::vector<const Dso*> hit_dsos() const;
  // One of the Dsos that have this short name.
  const Dso* dso_called(Name short_name) const;

  // As LOST_SAMPLES records tell.
  uint64_t lost_samples() const { return lost_samples_; }
  void add_lost_samples(uint64_t count) { lost_samples_ += count; }

 private:
  const perfdata::Metadata& metadata_;
  Workers& workers_;
  Diagnostics& diagnostics_;
  absl::flat_hash_set<std::shared_ptr<const Dso>> dsos_;
  absl::flat_hash_map<Name, const Dso*> by_short_name_;
  Stacks stacks_;
  Symbolizer symbolizer_;
  CommHistory comm_history_;
  VmLives vm_lives_;
  uint64_t lost_samples_ = 0;
};

// Copies from the store of one epoch into that of a later one. Both stay valid.
class StoreImporter {
 public:
  StoreImporter(SymbolStore& from, SymbolStore& to)
      : from_(from), to_(to), imported_(from.stacks().tops.size()) {}

  // The result stands for the argument in the later store.
  [[nodiscard]] FrameId import(FrameId frame);
  [[nodiscard]] StackId import(StackId stack);
  [[nodiscard]] Name import_comm(Name comm);
  [[nodiscard]] const RecordedVm* import(const RecordedVm* vm);

 private:
  SymbolStore& from_;
  SymbolStore& to_;
  std::vector<StackId> imported_;  // by earlier id; Empty until that stack has been imported
};

}  // namespace kvmprof::resolve
