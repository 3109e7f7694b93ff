#include "find/kernel_store.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/symbols/find/build_id_cache.h"
#include "kvmprof/symbols/find/debuginfod.h"
#include "kvmprof/symbols/find/file_search.h"
#include "kvmprof/symbols/find/packed_module.h"

#include "find/module_files.h"

namespace kvmprof::ksyms {
namespace {

constexpr std::string_view kCacheOrigin = "the build-id cache";

bool offer_file(const BuildId& id, std::string_view origin, UniqueFd fd, const UseFile& use) {
  const auto file = symbols::ElfFile::open(symbols::unpack_module(std::move(fd)));
  return file && file->build_id() == id && use(file, std::string(origin));
}

void offer_elf_files(const BuildId& id, const symbols::SearchPaths& paths,
                     std::vector<std::string> other_paths, const UseFile& use) {
  if (!offer_local_files(id, paths, std::move(other_paths), use)) offer_served_file(id, use);
}

std::optional<KernelSymbols> read_copied_kallsyms(const UniqueFd& fd, std::string origin) {
  if (!fd) return std::nullopt;
  try {
    return parse_kallsyms(read_file(path_of_fd(fd.get())), std::move(origin));
  } catch (const Error&) {
    return std::nullopt;  // perf also stores a kallsyms of zeros
  }
}

// `perf buildid-cache --kcore` names each folder for its time. The newest comes first.
std::vector<std::string> cached_kcore_folders(const BuildId& id,
                                              const symbols::SearchPaths& paths) {
  constexpr size_t kMaxFolders = 16;
  if (paths.cache_directory().empty()) return {};
  const std::string parent =
      fmt::format("{}/[kernel.kcore]/{}/", paths.cache_directory(), id.hex());
  const std::vector<std::string> names = list_directory(parent);
  std::vector<std::string> folders;
  for (const std::string& name : names | std::views::reverse | std::views::take(kMaxFolders))
    folders.push_back(parent + name);
  return folders;
}

// A guest's release is seldom known, so every installed kernel is a candidate.
std::vector<std::string> vmlinux_paths(const symbols::SearchPaths& paths) {
  std::vector<std::string> found;
  for (const std::string& folder : {paths.debug_dir + "/boot/", std::string("/boot/")}) {
    for (const std::string& name : list_directory(paths.symfs + folder)) {
      if (name.starts_with("vmlinux")) found.push_back(folder + name);
    }
  }
  for (const std::string& folder :
       {paths.debug_dir + "/lib/modules/", std::string("/lib/modules/")}) {
    for (const std::string& release : list_directory(paths.symfs + folder)) {
      found.push_back(folder + release + "/vmlinux");
      found.push_back(folder + release + "/build/vmlinux");
    }
  }
  return found;
}

}  // namespace

bool offer_local_files(const BuildId& id, const symbols::SearchPaths& paths,
                       std::vector<std::string> other_paths, const UseFile& use) {
  if (id.empty()) return false;
  const symbols::BuildIdCache cache(paths);
  for (const symbols::CachedFile kind : {symbols::CachedFile::Debug, symbols::CachedFile::Elf}) {
    if (offer_file(id, kCacheOrigin, cache.open(id, kind), use)) return true;
  }
  other_paths.push_back(fmt::format("{}/{}.debug", paths.debug_dir, symbols::build_id_path(id)));
  return std::ranges::any_of(other_paths, [&](const std::string& path) {
    return offer_file(id, paths.symfs + path, paths.open(path), use);
  });
}

bool offer_served_file(const BuildId& id, const UseFile& use) {
  return offer_file(
      id, "debuginfod",
      symbols::fetch_from_debuginfod(id, symbols::ServedFile::Debug).value_or(UniqueFd()), use);
}

std::optional<KernelSymbols> read_kcore_folder(const std::string& folder) {
  const std::string path = folder + "/kallsyms";
  std::optional<KernelSymbols> symbols = read_copied_kallsyms(open_regular_file(path), path);
  if (const UniqueFd list = open_regular_file(folder + "/modules"); symbols && list)
    symbols->add_module_list(parse_modules(try_read_file(path_of_fd(list.get())).value_or("")));
  return symbols;
}

std::optional<KernelSymbols> find_cached_kallsyms(const KernelFacts& facts,
                                                  const symbols::SearchPaths& paths) {
  const BuildId& id = facts.build_id;
  if (id.empty()) return std::nullopt;
  const auto is_of_that_boot = [&](const std::optional<KernelSymbols>& copy) {
    return copy && copy->bounds.address_of(facts.reference_symbol) == facts.reference_address;
  };
  std::optional<KernelSymbols> best =
      read_copied_kallsyms(symbols::BuildIdCache(paths).open(id, symbols::CachedFile::Kallsyms),
                           std::string(kCacheOrigin));
  for (const std::string& folder : cached_kcore_folders(id, paths)) {
    if (is_of_that_boot(best)) break;
    std::optional<KernelSymbols> copy = read_kcore_folder(folder);
    if (!best || is_of_that_boot(copy)) best = std::move(copy);
  }
  if (best) best->build_id = id;
  return best;
}

std::optional<KernelSymbols> find_vmlinux(const BuildId& id, const symbols::SearchPaths& paths) {
  std::optional<KernelSymbols> kernel;
  offer_elf_files(id, paths, vmlinux_paths(paths), [&](const auto& file, std::string origin) {
    try {
      kernel = read_vmlinux(file, std::move(origin));
      return true;
    } catch (const Error&) {
      return false;  // stripped; its debug file may follow
    }
  });
  return kernel;
}

symbols::ElfPointer find_code_file(const BuildId& id, const std::string& module,
                                   const symbols::SearchPaths& paths) {
  std::vector<std::string> other_paths;
  if (module.empty()) other_paths = vmlinux_paths(paths);
  if (module.starts_with('/')) other_paths = paths_beside(module, paths);
  if (!module.empty() && !module.starts_with('/')) other_paths = installed_paths(module, {}, paths);
  symbols::ElfPointer best;
  offer_elf_files(id, paths, std::move(other_paths), [&](const auto& file, const std::string&) {
    if (file->has_code() && (!best || has_dwarf(*file))) best = file;
    return best && has_dwarf(*best);
  });
  if (best || id.empty()) return best;
  best = symbols::ElfFile::open(
      symbols::fetch_from_debuginfod(id, symbols::ServedFile::Program).value_or(UniqueFd()));
  return best && best->build_id() == id && best->has_code() ? best : nullptr;
}

}  // namespace kvmprof::ksyms
