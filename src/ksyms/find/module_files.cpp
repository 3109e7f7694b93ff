#include "find/module_files.h"

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <optional>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/ksyms/ksyms_counters.h"
#include "kvmprof/symbols/find/packed_module.h"

#include "find/kernel_store.h"
#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {
namespace {

// A distribution's kernel has about 5000 files and folders.
constexpr size_t kMaxEntriesWalked = 200'000;
constexpr size_t kMaxFilesOfOneName = 64;

// The kernel spells a module's dashes as underscores.
bool is_file_of_module(std::string_view file, std::string_view name) {
  if (file.size() < name.size()) return false;
  const auto is_spelled = [](char ours, char kernels) {
    return ours == kernels || (ours == '-' && kernels == '_');
  };
  const std::string_view ending = file.substr(name.size());
  return (ending == ".ko" || ending.starts_with(".ko.")) &&
         std::ranges::equal(file.substr(0, name.size()), name, is_spelled);
}

// Follows no link below `folder`, and so stays out of a kernel's build tree.
void walk_for_module(std::string_view name, const std::string& root, const std::string& folder,
                     std::vector<std::string>& found) {
  namespace fs = std::filesystem;
  std::error_code error;
  fs::recursive_directory_iterator entry(root + folder,
                                         fs::directory_options::skip_permission_denied, error);
  for (size_t walked = 0; !error && entry != end(entry); entry.increment(error)) {
    if (++walked > kMaxEntriesWalked || found.size() >= kMaxFilesOfOneName) return;
    const std::string& path = entry->path().native();
    if (is_file_of_module(base_name(path), name)) found.push_back(path.substr(root.size()));
  }
}

std::vector<std::string> all_paths_of(const KernelModule& module, const std::string& release,
                                      const symbols::SearchPaths& tree) {
  std::vector<std::string> found = paths_beside(module.path, tree);
  std::ranges::move(installed_paths(module.name, release, tree), std::back_inserter(found));
  return found;
}

// A module names the release that it was built for, which a debug file may have lost.
bool may_be_for_release(const symbols::ElfFile& file, const std::string& release) {
  const std::string_view facts = as_text(file.contents(".modinfo").rest());
  return release.empty() || facts.find("vermagic=") == std::string_view::npos ||
         facts.find("vermagic=" + release + " ") != std::string_view::npos;
}

symbols::PlacedSymbols find_by_build_id(const KernelModule& module, const ModuleFiles& files) {
  symbols::PlacedSymbols names;
  const UseFile use = [&](const auto& file, const std::string&) {
    names = read_module_object(file, module.range.start);
    return names.table != nullptr;
  };
  const BuildId& id = module.build_id;
  if (offer_local_files(id, files.paths, paths_beside(module.path, files.paths), use)) return names;
  const auto is_in = [&](const symbols::SearchPaths& tree) {
    return offer_local_files(id, tree, all_paths_of(module, files.release, tree), use);
  };
  const auto is_in_root = [&](const std::string& root) {
    return root != files.paths.symfs && is_in({.symfs = root});
  };
  if (is_in(files.paths) || std::ranges::any_of(files.roots, is_in_root)) return names;
  // To check a kallsyms is not worth a download.
  if (module.symbols.table || offer_served_file(id, use)) return names;

  const auto other = symbols::ElfFile::open(symbols::unpack_module(files.paths.open(module.path)));
  if (other && other->build_id() != id) {
    files.diagnostics.count(kOtherModuleBuild, printable(files.paths.symfs + module.path),
                            other->build_id().empty() ? "missing" : other->build_id().hex(),
                            id.hex());
  }
  return names;
}

// Nothing tells which of two builds ran, so there must be only one.
symbols::PlacedSymbols find_unconfirmed(const KernelModule& module, const ModuleFiles& files) {
  symbols::PlacedSymbols names;
  std::optional<BuildId> build;
  std::string origin;
  for (const std::string& root : files.roots) {
    const symbols::SearchPaths tree{.symfs = root};
    for (const std::string& path : all_paths_of(module, files.release, tree)) {
      const auto file = symbols::ElfFile::open(symbols::unpack_module(tree.open(path)));
      if (!file || !may_be_for_release(*file, files.release)) continue;
      if (build && build != file->build_id()) return {};
      build = file->build_id();
      if (names.table) continue;
      names = read_module_object(file, module.range.start);
      origin = root + path;
    }
  }
  if (!names.table || names.table->symbols().back().end() > module.range.size()) return {};
  files.diagnostics.count(kUnconfirmedModuleFile, printable(origin));
  return names;
}

}  // namespace

std::vector<std::string> paths_beside(const std::string& path, const symbols::SearchPaths& paths) {
  if (!path.starts_with('/')) return {};
  const std::string debug = paths.debug_dir + path.substr(0, path.rfind(".ko")) + ".ko";
  return {debug, debug + ".debug", path};
}

std::vector<std::string> installed_paths(std::string_view name, const std::string& release,
                                         const symbols::SearchPaths& paths) {
  if (consume_prefix(name, "[")) consume_suffix(name, "]");
  if (release.starts_with('.') || release.find('/') != std::string::npos) return {};
  std::vector<std::string> found;
  for (const std::string& top : {paths.debug_dir, std::string()}) {
    // On most systems the first is a link to the second.
    std::error_code none;
    const std::string own = fmt::format("{}/lib/modules/{}", top, release);
    const std::string merged = fmt::format("{}/usr/lib/modules/{}", top, release);
    if (!std::filesystem::equivalent(paths.symfs + own, paths.symfs + merged, none))
      walk_for_module(name, paths.symfs, own, found);
    walk_for_module(name, paths.symfs, merged, found);
  }
  return found;
}

symbols::PlacedSymbols ModuleFiles::operator()(const KernelModule& module) const {
  if (module.confirmed || (module.build_id.empty() && module.symbols.table)) return module.symbols;
  if (module.build_id.empty()) return find_unconfirmed(module, *this);
  // A kallsyms may be older than the module's last build. If it is not, it names more sections.
  symbols::PlacedSymbols from_file = find_by_build_id(module, *this);
  const bool stands =
      !from_file.table || (module.symbols.table && lie_alike(module.symbols, from_file));
  return stands ? module.symbols : from_file;
}

}  // namespace kvmprof::ksyms
