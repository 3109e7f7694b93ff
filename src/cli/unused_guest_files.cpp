#include "unused_guest_files.h"

#include "kvmprof/base/error.h"
#include "kvmprof/ksyms/ksyms_counters.h"

namespace kvmprof::cli {

void UnusedGuestFiles::watch(ksyms::KernelFiles& files) {
  files.on_unused = [this, side = sides_++](const auto& vm, const auto& origin, const auto& why) {
    reasons_[{vm, origin}].emplace(side, why);
  };
}

void UnusedGuestFiles::tell(const ksyms::KernelFiles& files, Diagnostics& diagnostics) const {
  for (const auto& [file, reasons] : reasons_) {
    if (reasons.size() < sides_) continue;
    const auto& [vm, path] = file;
    const std::string& why = reasons.begin()->second;
    for (const ksyms::GuestPath& root : files.guest_roots) {
      if (root.vm == vm && root.path == path) fail("--guestroot: {}", why);
    }
    diagnostics.count(ksyms::kUnusedGuestFile, path, vm, why);
  }
}

}  // namespace kvmprof::cli
