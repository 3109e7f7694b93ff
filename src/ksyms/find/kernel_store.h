// Finds kernels and modules on this machine by their build id.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/find/search_paths.h"

#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {

// Each search gives nothing for a file that is missing or unusable.
std::optional<KernelSymbols> find_cached_kallsyms(const BuildId& id,
                                                  const symbols::SearchPaths& paths);
std::optional<KernelSymbols> find_vmlinux(const BuildId& id, const symbols::SearchPaths& paths);

// Looks up the .ko of each module that has no names yet.
void add_module_objects(PlacedKernel& kernel, const symbols::SearchPaths& paths);
// For disassembly a file needs code, but no symbols. `module` is its path or name, or empty for the
// kernel. Takes the first file with code, unless a later one has DWARF too.
std::shared_ptr<const symbols::ElfFile> find_code_file(const BuildId& id, const std::string& module,
                                                       const symbols::SearchPaths& paths);

}  // namespace kvmprof::ksyms
