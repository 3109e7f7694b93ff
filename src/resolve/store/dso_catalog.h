#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/resolve/store/symbol_store.h"
#include "kvmprof/symbols/find/search_paths.h"

#include "store/file_identities.h"
#include "store/running_mappers.h"

namespace kvmprof::resolve {

// Makes the Dsos of a recording for the present store to own, and knows which build id goes with
// which file.
class DsoCatalog {
 public:
  DsoCatalog(perfdata::RecordSource& source, SymbolStore& store, const symbols::SearchPaths& paths,
             Diagnostics& diagnostics);

  Diagnostics& diagnostics() const { return diagnostics_; }
  // From now on, the notes on each new Dso and on each VM wait behind a gate.
  void gate_notes() { gates_notes_ = true; }
  Diagnostics& diagnostics_of(const RecordedVm& vm);
  NoteGate& gate_of(const RecordedVm& vm);

  void learn(const perfdata::FileIdentity& identity);
  // Adds the build ids that the maps of a kernel and its modules did not have.
  ksyms::KernelFacts with_build_ids(ksyms::KernelFacts facts, MachineId machine) const;
  // Empty for a module that has no build id on record. The kernel itself is the module "".
  perfdata::FileIdentity module_identity(MachineId machine, std::string_view module) const;

  // All processes that map the same file share its Dso.
  Mapping user_mapping(const perfdata::MmapRecord& map);
  // Guests with the same `roots` and no `copy` share Dsos too. Code that nothing is known of has no
  // Dso.
  Mapping guest_mapping(const perfdata::GuestMap& map, std::vector<std::string> roots,
                        std::shared_ptr<const symbols::CopiedFile> copy);
  // For some of the code that one process of a guest has generated.
  const Dso* generated_dso(std::function<Dso::Contents()> load);
  std::vector<const Dso*> guest_files() const;
  // For some of the code that a process of the host has generated. It shares the notes of `mapped`.
  const Dso* host_generated_dso(const Dso& mapped, std::string_view path,
                                std::string_view short_name, bool needs_no_file,
                                std::function<Dso::Contents()> load);
  // Gives the present store a Dso of an earlier one. Null if no store has it any more.
  const Dso* keep(const std::weak_ptr<const Dso>& dso);

  struct KernelPart {
    Dso::Kind kind;
    AddressRange range;
    std::string_view path;
    std::string_view short_name;
    BuildId build_id;
    MachineId machine = MachineId::Host;
    bool may_borrow_table = false;
  };
  Mapping kernel_mapping(const KernelPart& part, std::function<symbols::PlacedSymbols()> load,
                         Dso::CodeSearch search = {});

  // Also forgets the Dsos that no store has any more, and the machines that `store` lacks.
  void move_to(SymbolStore& store);

 private:
  using Load = std::function<Dso::Contents(Diagnostics& notes)>;

  std::shared_ptr<const Dso> make_dso(Dso::Description description, Load load,
                                      Dso::CodeSearch search = {});
  Dso::SharedName shown(std::string_view name);
  const Dso* file_dso(const std::string& path, const perfdata::MmapRecord& map);
  const Dso* user_dso(Dso::Kind kind, const std::string& path, std::string_view short_name,
                      const FileIdentities::Verdict& verdict, Load load);
  Dso::Description describe_guest_code(Dso::Kind kind, const symbols::GuestFile& file);
  const Dso* guest_dso(Dso::Kind kind, const symbols::GuestFile& file);

  const symbols::SearchPaths& paths_;
  SymbolStore* store_;
  Diagnostics& diagnostics_;
  bool gates_notes_ = false;
  std::map<RecordedVm::Rank, NoteGate> vm_gates_;
  bool has_32_bit_vdso_;  // beside the 64-bit one
  FileIdentities files_;
  std::map<BuildId, std::weak_ptr<RunningMappers>> mappers_;
  // By module name; the kernel itself has none.
  std::map<std::pair<MachineId, std::string>, perfdata::FileIdentity> kernel_parts_;
  std::map<std::tuple<std::string, BuildId, FileIdentities::Doubt>, std::weak_ptr<const Dso>>
      user_dsos_;
  std::map<symbols::GuestFile, std::weak_ptr<const Dso>> guest_dsos_;
  absl::flat_hash_map<std::string, std::weak_ptr<const std::string>> names_;
};

}  // namespace kvmprof::resolve
