#pragma once

#include <string>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/ksyms/find/kernel_finder.h"

#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {

// Finds the symbols of the kernel that made a recording.
class HostKernelFinder {
 public:
  HostKernelFinder(const KernelFiles& files, symbols::SearchPaths paths, Diagnostics& diagnostics);

  PlacedKernel find(const KernelFacts& facts) const;

 private:
  PlacedKernel find_installed(const KernelFacts& facts) const;

  symbols::SearchPaths paths_;
  Diagnostics& diagnostics_;
  std::vector<KernelSymbols> given_;
  bool silenced_ = false;
};

}  // namespace kvmprof::ksyms
