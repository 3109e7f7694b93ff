#include "kvmprof/resolve/store/symbol_store.h"

#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::resolve {

const Dso* SymbolStore::keep(std::shared_ptr<const Dso> dso) {
  const auto [kept, is_new] = dsos_.insert(std::move(dso));
  if (is_new) by_short_name_.try_emplace((*kept)->description().short_name.get(), kept->get());
  return kept->get();
}

void SymbolStore::keep_mapped(const AddressSpace& space) {
  space.for_each([this](const Mapping& mapping) { keep(mapping.dso->shared_from_this()); });
}

std::vector<const Dso*> SymbolStore::hit_dsos() const {
  absl::flat_hash_set<const Dso*> seen = {nullptr};
  std::vector<const Dso*> dsos;
  for (const Frame& frame : stacks_.frames.values()) {
    if (seen.insert(frame.dso).second) dsos.push_back(frame.dso);
  }
  return dsos;
}

const Dso* SymbolStore::dso_called(Name short_name) const {
  const auto found = by_short_name_.find(short_name);
  return found == by_short_name_.end() ? nullptr : found->second;
}

FrameId StoreImporter::import(FrameId frame) {
  const Frame& earlier = from_.stacks().frames[frame];
  if (earlier.dso) to_.keep(earlier.dso->shared_from_this());
  return to_.stacks().frames.intern(earlier);
}

// The recursion goes no deeper than a stack may be.
StackId StoreImporter::import(StackId stack) {
  StackId& imported = imported_[index_of(stack)];
  if (stack != StackId::Empty && imported == StackId::Empty) {
    const StackTop& top = from_.stacks().tops[stack];
    imported = to_.stacks().tops.intern({import(top.callers), import(top.frame)});
  }
  return imported;
}

Name StoreImporter::import_comm(Name comm) {
  return to_.comm_history().import(comm, from_.comm_history());
}

const RecordedVm* StoreImporter::import(const RecordedVm* vm) {
  if (vm) to_.vm_lives().import(*vm, from_.vm_lives());
  return vm;
}

}  // namespace kvmprof::resolve
