// How perf names the maps of a kernel and its modules, host or guest.
#pragma once

#include <string>
#include <string_view>

#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/perfdata/format/sideband.h"

#include "store/dso_catalog.h"

namespace kvmprof::resolve {

constexpr const char* kHostKernelName = "[kernel.kallsyms]";

bool is_kernel_image(std::string_view path);
// "kvm_amd" for "[kvm_amd]" or ".../kvm-amd.ko.xz"; empty for what is no module.
std::string module_name(std::string_view path);

// Adds what a map of the kernel or of a module says. Other maps say nothing.
void learn_from_map(const perfdata::MmapRecord& map, ksyms::KernelFacts& facts);
// Adds the build ids that the maps did not have.
ksyms::KernelFacts with_build_ids(ksyms::KernelFacts facts, int32_t machine,
                                  const DsoCatalog& catalog);

}  // namespace kvmprof::resolve
