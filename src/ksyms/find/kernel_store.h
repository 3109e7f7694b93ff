// Finds kernels and modules on this machine by their build id.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/find/search_paths.h"

#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {

// Each gives nothing for a file that is missing or unusable.
std::optional<KernelSymbols> find_cached_kallsyms(const BuildId& id,
                                                  const symbols::SearchPaths& paths);
std::optional<KernelSymbols> find_vmlinux(const BuildId& id, const symbols::SearchPaths& paths);
symbols::PlacedSymbols find_module_object(const KernelModule& module,
                                          const symbols::SearchPaths& paths);
// For disassembly a file needs code, but no symbols. `path` is where the module was, if known.
std::shared_ptr<const symbols::ElfFile> find_vmlinux_code(const BuildId& id,
                                                          const symbols::SearchPaths& paths);
std::shared_ptr<const symbols::ElfFile> find_module_code(const BuildId& id, const std::string& path,
                                                         const symbols::SearchPaths& paths);

}  // namespace kvmprof::ksyms
