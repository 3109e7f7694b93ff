// Finds kernels and modules on this machine by their build id.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/find/search_paths.h"

#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {

// Takes a file and what notes call it, and tells whether the file served.
using UseFile = std::function<bool(const std::shared_ptr<const symbols::ElfFile>&, std::string)>;

// Each offers files with this build id until one serves, and tells whether one did. Those on this
// machine come from the cache, from `other_paths` and from under the debug folder.
bool offer_local_files(const BuildId& id, const symbols::SearchPaths& paths,
                       std::vector<std::string> other_paths, const UseFile& use);
bool offer_served_file(const BuildId& id, const UseFile& use);

// Each search gives nothing for a file that is missing or unusable.
// The kallsyms and modules in a folder that perf filled from /proc, along with a kcore.
std::optional<KernelSymbols> read_kcore_folder(const std::string& folder);
// Prefers a copy from the boot of which `facts` tell.
std::optional<KernelSymbols> find_cached_kallsyms(const KernelFacts& facts,
                                                  const symbols::SearchPaths& paths);
std::optional<KernelSymbols> find_vmlinux(const BuildId& id, const symbols::SearchPaths& paths);

// For disassembly a file needs code, but no symbols. `module` is its path or name, or empty for the
// kernel. Takes the first file with code, unless a later one has DWARF too.
std::shared_ptr<const symbols::ElfFile> find_code_file(const BuildId& id, const std::string& module,
                                                       const symbols::SearchPaths& paths);

}  // namespace kvmprof::ksyms
