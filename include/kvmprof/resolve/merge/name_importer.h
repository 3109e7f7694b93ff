// Brings samples from stores that have nothing in common into one, by their names.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "kvmprof/resolve/merge/origins.h"
#include "kvmprof/resolve/sample_sink.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::resolve {

// A store whose frames came with their names. It keeps no file, symbol table or kernel alive, and
// grows only with what is distinct by name:
// - A function is its symbol, its mode and its Dso's stable name, wherever it lay.
// - With Lines::Skip a frame is its functions in one build, and has the first address met. With
//   Lines::Read it also has its lines and its offset in the function.
// - An unnamed address holds for one build id, or without that for one file of one host.
// - A VM is its name and its uuid, or with neither its pid on one host.
class MergedStore {
 public:
  // All references must outlast the store. A nameless VM of a host other than the metadata's is
  // shown as PID@HOST.
  MergedStore(const perfdata::Metadata& metadata, const NamingSettings& naming, Lines lines,
              Workers& workers, Diagnostics& diagnostics)
      : lines_(lines), store_(metadata, naming, workers, diagnostics) {}

  SymbolStore& store() { return store_; }
  Lines lines() const { return lines_; }
  // About how much memory it holds.
  size_t bytes() const { return bytes_; }

 private:
  friend class NameImporter;

  using DsoKey =
      std::tuple<Dso::Kind, Name, Name, BuildId, bool, Dso::Sought, Dso::Coverage, std::string>;
  using LevelKey = std::tuple<FunctionId, Name, uint32_t>;
  using FrameKey = std::tuple<const Dso*, uint64_t, FrameRole, std::vector<LevelKey>>;
  using VmKey = std::tuple<std::string, std::string, Name, int32_t, uint32_t>;

  Dso::SharedName text(std::string_view text);

  Lines lines_;
  absl::flat_hash_map<std::string_view, Dso::SharedName> texts_;
  Origins origins_;
  SymbolStore store_;
  std::map<DsoKey, const Dso*> dsos_;
  absl::flat_hash_map<std::string, uint32_t> builds_;
  absl::flat_hash_map<std::tuple<Name, Name, perfdata::CpuMode>, FunctionId> functions_;
  absl::flat_hash_map<FrameKey, FrameId> frames_;
  std::map<VmKey, RecordedVm*> vms_;
  absl::flat_hash_set<Name> counted_comms_;
  size_t bytes_ = 0;
};

// Copies from a store, which may still grow and may itself be a merged one. Each result stands for
// the argument in `to`. One thread at a time may use the two stores.
class NameImporter {
 public:
  NameImporter(SymbolStore& from, MergedStore& to) : from_(from), to_(to) {}

  // Reads the frame's symbols, if nothing has yet.
  [[nodiscard]] FrameId import(FrameId frame);
  [[nodiscard]] StackId import(StackId stack);
  // A nameless thread of the host gets the name that it has turned out to have by now.
  [[nodiscard]] Task import(Task task);
  [[nodiscard]] Name import_comm(Name comm);

 private:
  FrameId add_frame(FrameId id);
  const Dso* import_dso(const Dso& dso, bool is_named);
  FunctionId import_function(const Function& function, const Dso* dso);
  const RecordedVm* import_vm(const RecordedVm* vm, Name host);

  SymbolStore& from_;
  MergedStore& to_;
  std::vector<std::optional<FrameId>> frames_;  // by the source's id
  std::vector<StackId> stacks_;                 // the same; Empty until imported
  absl::flat_hash_map<std::pair<const Dso*, bool>, const Dso*> dsos_;
  absl::flat_hash_map<Name, Name> comms_;
  absl::flat_hash_map<const Origin*, const Origin*> origins_;
};

}  // namespace kvmprof::resolve
