#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/symbols/find/file_search.h"

#include "dwarf/split_unit.h"

namespace kvmprof::symbols {

// Looks for the split units of one program. A unit's id ties it to its skeleton.
class SplitSearch {
 public:
  // `file` has the skeletons. `search` found it, and is null for a file that the user named.
  SplitSearch(const ElfFile& file, const FileSearch* search);

  // Null when it is nowhere, of which the first is counted.
  std::unique_ptr<SplitUnit> find(Dwarf_Die& unit, const Skeleton& skeleton);

 private:
  // The paths in `tree` of the program and of the file with its skeletons.
  std::vector<std::string> own_paths(const FileTree& tree) const;
  std::vector<SplitFile> open_packages() const;
  std::unique_ptr<SplitUnit> find_single_file(const std::string& name, const std::string& folder,
                                              const Skeleton& skeleton) const;

  const ElfFile& file_;
  const FileSearch* search_;
  std::vector<FileTree> trees_;
  std::optional<std::vector<SplitFile>> packages_;
  bool has_missed_ = false;
};

}  // namespace kvmprof::symbols
