// Finds the .ko files of a kernel's modules. See docs/guest-symbols.md.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::ksyms {

// The places of a module's debug file and of the module itself, by its recorded path.
std::vector<std::string> paths_beside(const std::string& path, const symbols::SearchPaths& paths);
// The same by its name, which may be in brackets. Without a release, in those of all kernels.
std::vector<std::string> installed_paths(std::string_view name, const std::string& release,
                                         const symbols::SearchPaths& paths);

// Serves as PlacedKernel::names_of.
struct ModuleFiles {
  symbols::PlacedSymbols operator()(const KernelModule& module) const;

  symbols::SearchPaths paths;
  // What the user gave as this kernel's "/". Only there is a file taken without a build id.
  std::vector<std::string> roots;
  std::string release;  // empty when unknown
  Diagnostics& diagnostics;
};

}  // namespace kvmprof::ksyms
