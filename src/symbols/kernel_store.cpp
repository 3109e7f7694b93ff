#include "kernel_store.h"

#include <vector>

#include "kvmprof/base/error.h"
#include "kvmprof/base/file.h"
#include "kvmprof/symbols/build_id_cache.h"

#include "kernel_elf.h"

namespace kvmprof {
namespace {

struct FoundElf {
  std::string origin;
  std::shared_ptr<const ElfFile> file;
};

constexpr std::string_view kCacheOrigin = "the build-id cache";

// The files with this build id: in the cache, under the debug folder, and at `other_paths`.
std::vector<FoundElf> find_elf_files(const BuildId& id, const SearchPaths& paths,
                                     std::vector<std::string> other_paths) {
  std::vector<FoundElf> found;
  if (id.empty()) return found;
  const auto consider = [&](std::string_view origin, UniqueFd fd) {
    auto file = ElfFile::open(std::move(fd));
    if (file && file->build_id() == id) found.push_back({std::string(origin), std::move(file)});
  };
  const BuildIdCache cache(paths.buildid_dir);
  consider(kCacheOrigin, cache.open(id, CachedFile::Debug));
  consider(kCacheOrigin, cache.open(id, CachedFile::Elf));
  const std::string hex = id.hex();
  other_paths.push_back(
      fmt::format("{}/.build-id/{}/{}.debug", paths.debug_dir, hex.substr(0, 2), hex.substr(2)));
  for (const std::string& path : other_paths) {
    consider(paths.symfs + path, open_regular_file(paths.symfs + path));
  }
  return found;
}

// A guest's release is seldom known, so every installed kernel is a candidate.
std::vector<std::string> vmlinux_paths(const SearchPaths& paths) {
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

std::optional<KernelSymbols> find_cached_kallsyms(const BuildId& id, const SearchPaths& paths) {
  if (id.empty()) return std::nullopt;
  const UniqueFd fd = BuildIdCache(paths.buildid_dir).open(id, CachedFile::Kallsyms);
  if (!fd) return std::nullopt;
  try {
    KernelSymbols symbols =
        parse_kallsyms(read_file(path_of_fd(fd.get())), std::string(kCacheOrigin));
    symbols.build_id = id;
    return symbols;
  } catch (const Error&) {
    return std::nullopt;  // perf also stores a kallsyms of zeros
  }
}

std::optional<KernelSymbols> find_vmlinux(const BuildId& id, const SearchPaths& paths) {
  for (const FoundElf& elf : find_elf_files(id, paths, vmlinux_paths(paths))) {
    try {
      return read_vmlinux(*elf.file, elf.origin);
    } catch (const Error&) {
      continue;  // stripped; its debug file may follow
    }
  }
  return std::nullopt;
}

PlacedSymbols find_module_object(const KernelModule& module, const SearchPaths& paths) {
  for (const FoundElf& elf : find_elf_files(module.build_id, paths, {})) {
    PlacedSymbols symbols = read_module_object(elf.file, module.range.start);
    if (symbols.table) return symbols;
  }
  return {};
}

}  // namespace kvmprof
