#include "dwarf/split_search.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "kvmprof/symbols/symbols_counters.h"

#include "dwarf/dwarf_attributes.h"

namespace kvmprof::symbols {
namespace {

std::string path_from(std::string_view folder, const std::string& path) {
  return path.starts_with('/') ? path : fmt::format("{}/{}", folder, path);
}

void add_once(std::vector<std::string>& paths, std::string path) {
  if (std::ranges::find(paths, path) == paths.end()) paths.push_back(std::move(path));
}

}  // namespace

SplitSearch::SplitSearch(const ElfFile& file, const FileSearch* search)
    : file_(file),
      search_(search),
      trees_(search != nullptr ? search->own_trees()
                               : std::vector{FileTree(FileTree::Role::Host, {})}) {}

std::vector<std::string> SplitSearch::own_paths(const FileTree& tree) const {
  std::vector<std::string> paths;
  if (search_ != nullptr) paths.push_back(search_->path());
  if (file_.fd() >= 0) {
    add_once(paths, fmt::format("{}/{}", tree.folder_of(file_.fd()),
                                base_name(read_link(path_of_fd(file_.fd())))));
  }
  return paths;
}

std::vector<SplitFile> SplitSearch::open_packages() const {
  std::vector<SplitFile> packages;
  for (const FileTree& tree : trees_) {
    std::vector<std::string> stems;
    for (const std::string& path : own_paths(tree)) {
      std::string_view plain = path;
      consume_suffix(plain, ".debug");
      add_once(stems, path);
      add_once(stems, std::string(plain));
      add_once(stems, tree.debug_dir() + path);
    }
    for (const std::string& stem : stems) {
      if (auto file = ElfFile::open(tree.open(stem + ".dwp")))
        packages.emplace_back(std::move(file));
    }
  }
  return packages;
}

std::unique_ptr<SplitUnit> SplitSearch::find_single_file(const std::string& name,
                                                         const std::string& folder,
                                                         const Skeleton& skeleton) const {
  for (const FileTree& tree : trees_) {
    std::vector<std::string> paths;
    for (const std::string& own : own_paths(tree)) {
      const std::string_view beside = directory_name(own);
      add_once(paths, path_from(path_from(beside, folder), name));
      add_once(paths, path_from(beside, name));
      add_once(paths, fmt::format("{}/{}", beside, base_name(name)));
    }
    for (const std::string& path : paths) {
      auto file = ElfFile::open(tree.open(path));
      if (!file) continue;
      SplitFile single(std::move(file));
      if (auto unit = SplitUnit::find(single, skeleton)) return unit;
    }
  }
  return nullptr;
}

std::unique_ptr<SplitUnit> SplitSearch::find(Dwarf_Die& unit, const Skeleton& skeleton) {
  if (!packages_) packages_ = open_packages();
  for (SplitFile& package : *packages_) {
    if (auto found = SplitUnit::find(package, skeleton)) return found;
  }
  const std::string name =
      string_attribute(unit, skeleton.version >= 5 ? DW_AT_dwo_name : DW_AT_GNU_dwo_name);
  const std::string folder = string_attribute(unit, DW_AT_comp_dir);
  if (auto found = find_single_file(name, folder, skeleton)) return found;
  // With -fsplit-dwarf-inlining the skeleton has the inlined calls too.
  if (search_ != nullptr && dwarf_haschildren(&unit) <= 0 && !std::exchange(has_missed_, true)) {
    const std::string package = search_->path() + ".dwp";
    search_->diagnostics().count(kNoSplitDwarf, printable(search_->path()),
                                 printable(path_from(folder, name)), trees_[0].shown(package));
  }
  return nullptr;
}

}  // namespace kvmprof::symbols
