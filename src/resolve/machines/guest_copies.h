#pragma once

#include <map>

#include "kvmprof/symbols/find/copied_file.h"

#include "store/dso_catalog.h"

namespace kvmprof::resolve {

// What the recording holds of one guest's files, and the Dsos that read it.
class GuestCopies {
 public:
  using Successors = absl::flat_hash_map<const Dso*, const Dso*>;

  explicit GuestCopies(DsoCatalog& catalog) : catalog_(catalog) {}

  Mapping mapping_of(const perfdata::GuestMap& map, std::vector<std::string> roots);
  // A Dso that has looked for the excerpt in vain stays as it is, and gets a successor.
  Successors add(const perfdata::GuestFileExcerpt& excerpt);
  void add(const perfdata::GuestFileCode& pages);
  // Forgets the files that nothing was sent of, and that no Dso reads.
  void forget_unused();

 private:
  struct Copy {
    struct User {
      perfdata::GuestMap map;
      std::vector<std::string> roots;
    };

    std::shared_ptr<symbols::CopiedFile> file = std::make_shared<symbols::CopiedFile>();
    std::vector<User> users;  // a map for each Dso
  };

  DsoCatalog& catalog_;
  std::map<uint64_t, Copy> copies_;  // by the recorder's number
};

}  // namespace kvmprof::resolve
