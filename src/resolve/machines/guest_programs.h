#pragma once

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/symbols/find/copied_file.h"

#include "store/dso_catalog.h"

namespace kvmprof::resolve {

// The user spaces of one guest, and what the recording holds of their code.
class GuestPrograms {
 public:
  struct UserSpace {
    AddressSpace maps;
    std::shared_ptr<const GeneratedCode> generated;
  };

  explicit GuestPrograms(DsoCatalog& catalog) : catalog_(catalog) {}

  void apply(const perfdata::GuestMap& map, std::vector<std::string> roots);
  void apply(const perfdata::GuestMmEnd& end) { mms_.erase(end.mm); }
  void apply(const perfdata::GuestJitNames& names);
  void apply(const perfdata::GuestGeneratedCode& pages);
  // These two take effect at the next commit_copies().
  void apply(const perfdata::GuestFileExcerpt& excerpt) { staged_excerpts_.push_back(excerpt); }
  void apply(const perfdata::GuestFileCode& pages) { staged_code_.push_back(pages); }
  void commit_copies();

  // Null for an mm of which nothing is known.
  const UserSpace* find(uint64_t mm) const;
  void keep_dsos_in(SymbolStore& store) const;

 private:
  const std::shared_ptr<symbols::CopiedFile>& copy_of(uint64_t file);
  // A copy of the mm's own, since waiting samples keep the old one.
  GeneratedCode& change_generated_code(uint64_t mm);

  DsoCatalog& catalog_;
  absl::flat_hash_map<uint64_t, UserSpace> mms_;  // by the recorder's number
  std::map<uint64_t, std::shared_ptr<symbols::CopiedFile>> copies_;
  std::vector<perfdata::GuestFileExcerpt> staged_excerpts_;
  std::vector<perfdata::GuestFileCode> staged_code_;
};

}  // namespace kvmprof::resolve
