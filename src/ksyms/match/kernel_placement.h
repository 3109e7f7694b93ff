#pragma once

#include <cstdint>

#include "kvmprof/ksyms/find/kernel_finder.h"

#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {

// Puts symbols that fit where the recording says that the kernel and each module lay.
PlacedKernel place_kernel(const KernelSymbols& symbols, uint64_t shift, const KernelFacts& facts);

// The recorded ranges alone.
PlacedKernel place_without_symbols(const KernelFacts& facts);

// Looks up by build id the modules that have no names yet.
void add_module_objects(PlacedKernel& kernel, const symbols::SearchPaths& paths);

}  // namespace kvmprof::ksyms
