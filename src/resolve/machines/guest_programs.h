#pragma once

#include "kvmprof/perfdata/extensions/extension.h"

#include "machines/guest_copies.h"

namespace kvmprof::resolve {

// The user spaces of one guest.
class GuestPrograms {
 public:
  explicit GuestPrograms(DsoCatalog& catalog) : catalog_(catalog), copies_(catalog) {}

  void apply(const perfdata::GuestMap& map, std::vector<std::string> roots);
  void apply(const perfdata::GuestMmEnd& end) { mms_.erase(end.mm); }
  void apply(const perfdata::GuestJitNames& names);
  void apply(const perfdata::GuestGeneratedCode& pages);
  // These two change what Dsos read, so no other thread may be using one.
  void apply(const perfdata::GuestFileExcerpt& excerpt);
  void apply(const perfdata::GuestFileCode& pages) { copies_.add(pages); }

  // Fills in the user's part. False for an mm of which nothing is known.
  bool show(uint64_t mm, uint64_t time, AddressSpaces& spaces);
  void move_to(SymbolStore& store);

 private:
  struct UserSpace {
    // A copy of the mm's own, since waiting samples keep the old one.
    GeneratedCode& change_generated_code();
    void settle_names();

    AddressSpace maps;
    std::shared_ptr<const GeneratedCode> generated;
    // The names that will hold when no address is in doubt any more, and from when.
    std::optional<AddressSpace> coming_names;
    uint64_t doubts_end = 0;
  };

  DsoCatalog& catalog_;
  GuestCopies copies_;
  size_t late_excerpts_ = 0;
  absl::flat_hash_map<uint64_t, UserSpace> mms_;  // by the recorder's number
};

}  // namespace kvmprof::resolve
