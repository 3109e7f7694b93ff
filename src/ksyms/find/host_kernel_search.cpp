#include "find/host_kernel_search.h"

#include <algorithm>
#include <optional>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/ksyms/ksyms_counters.h"

#include "find/kernel_files.h"
#include "find/kernel_store.h"
#include "match/kernel_match.h"
#include "match/kernel_placement.h"

namespace kvmprof::ksyms {
namespace {

bool may_be_running(const KernelFacts& facts) {
  if (!facts.build_id.empty()) return facts.build_id == kernel_build_id();
  return facts.release == read_line("/proc/sys/kernel/osrelease");
}

std::optional<KernelSymbols> read_running_kernel() {
  try {
    return parse_kallsyms(read_file("/proc/kallsyms"), "/proc/kallsyms");
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<PlacedKernel> place_if_fitting(const std::optional<KernelSymbols>& symbols,
                                             const KernelFacts& facts) {
  if (!symbols) return std::nullopt;
  const KernelMatch match = match_kernel(*symbols, facts, {});
  // Without a build id, only the address tells this kernel from another of the same release.
  if (!match.fits() || (facts.build_id.empty() && match.shift != 0)) return std::nullopt;
  return place_kernel(*symbols, match.shift, facts);
}

// A copy from the recorded boot may still be older than a module.
bool is_complete(const PlacedKernel& kernel) {
  return kernel.symbols.shift == 0 &&
         std::ranges::all_of(kernel.modules, [](const KernelModule& module) {
           return module.symbols.table != nullptr && module.symbols.shift == 0;
         });
}

}  // namespace

HostKernelFinder::HostKernelFinder(const KernelFiles& files, symbols::SearchPaths paths,
                                   Diagnostics& diagnostics)
    : paths_(std::move(paths)), diagnostics_(diagnostics) {
  for (const std::string& path : {files.kallsyms, files.vmlinux}) {
    if (path.empty()) continue;
    if (std::optional<KernelSymbols> symbols = read_kernel_file(path)) {
      given_.push_back(std::move(*symbols));
    } else {
      silenced_ = true;
    }
  }
}

PlacedKernel HostKernelFinder::find(const KernelFacts& facts) const {
  for (const KernelSymbols& symbols : given_) {
    const KernelMatch match = match_kernel(symbols, facts, {});
    if (!match.fits()) {
      diagnostics_.count(kRefusedForHost, symbols.origin, match.refusal);
      continue;
    }
    PlacedKernel kernel = place_kernel(symbols, match.shift, facts);
    add_module_objects(kernel, paths_);
    return kernel;
  }
  if (silenced_) return place_without_symbols(facts);
  PlacedKernel kernel = find_installed(facts);
  add_module_objects(kernel, paths_);
  return kernel;
}

PlacedKernel HostKernelFinder::find_installed(const KernelFacts& facts) const {
  if (facts.reference_address == 0) {
    diagnostics_.count(kHostAddressUnknown);
    return place_without_symbols(facts);
  }

  // The cache goes first because the kernel takes a long time to print /proc/kallsyms.
  const auto cached = place_if_fitting(find_cached_kallsyms(facts.build_id, paths_), facts);
  if (cached && is_complete(*cached)) return *cached;

  bool hidden = false;
  if (may_be_running(facts)) {
    const std::optional<KernelSymbols> running = read_running_kernel();
    hidden = !running;
    const auto kernel = place_if_fitting(running, facts);
    if (kernel && (!cached || kernel->symbols.shift == 0 || cached->symbols.shift != 0))
      return *kernel;
  }
  if (cached) return *cached;
  if (auto kernel = place_if_fitting(find_vmlinux(facts.build_id, paths_), facts)) return *kernel;

  diagnostics_.count(hidden ? kHostKallsymsHidden : kHostKernelNotFound);
  return place_without_symbols(facts);
}

}  // namespace kvmprof::ksyms
