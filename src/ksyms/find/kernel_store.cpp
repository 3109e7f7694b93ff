#include "find/kernel_store.h"

#include <functional>
#include <vector>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/symbols/find/build_id_cache.h"
#include "kvmprof/symbols/find/debuginfod.h"
#include "kvmprof/symbols/find/file_search.h"

namespace kvmprof::ksyms {
namespace {

constexpr std::string_view kCacheOrigin = "the build-id cache";

// Takes a file and what notes call it, and tells whether the file served.
using UseFile = std::function<bool(const std::shared_ptr<const symbols::ElfFile>&, std::string)>;

// Offers the files with this build id until one serves: from the cache, from `other_paths`, from
// under the debug folder, and from debuginfod.
void offer_elf_files(const BuildId& id, const symbols::SearchPaths& paths,
                     std::vector<std::string> other_paths, const UseFile& use) {
  if (id.empty()) return;
  const auto offer = [&](std::string_view origin, UniqueFd fd) {
    const auto file = symbols::ElfFile::open(std::move(fd));
    return file && file->build_id() == id && use(file, std::string(origin));
  };
  const symbols::BuildIdCache cache(paths);
  for (const symbols::CachedFile kind : {symbols::CachedFile::Debug, symbols::CachedFile::Elf}) {
    if (offer(kCacheOrigin, cache.open(id, kind))) return;
  }
  other_paths.push_back(fmt::format("{}/{}.debug", paths.debug_dir, symbols::build_id_path(id)));
  for (const std::string& path : other_paths) {
    if (offer(paths.symfs + path, paths.open(path))) return;
  }
  offer("debuginfod",
        symbols::fetch_from_debuginfod(id, symbols::ServedFile::Debug).value_or(UniqueFd()));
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

std::optional<KernelSymbols> find_cached_kallsyms(const BuildId& id,
                                                  const symbols::SearchPaths& paths) {
  if (id.empty()) return std::nullopt;
  const UniqueFd fd = symbols::BuildIdCache(paths).open(id, symbols::CachedFile::Kallsyms);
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

void add_module_objects(PlacedKernel& kernel, const symbols::SearchPaths& paths) {
  for (KernelModule& module : kernel.modules) {
    if (module.symbols.table) continue;
    offer_elf_files(module.build_id, paths, {}, [&](const auto& file, const std::string&) {
      module.symbols = read_module_object(file, module.range.start);
      return module.symbols.table != nullptr;
    });
  }
}

symbols::ElfPointer find_code_file(const BuildId& id, const std::string& module,
                                   const symbols::SearchPaths& paths) {
  std::vector<std::string> other_paths;
  if (module.empty()) other_paths = vmlinux_paths(paths);
  if (module.starts_with('/')) other_paths = {paths.debug_dir + module, module};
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
