#pragma once

#include <map>
#include <string>
#include <utility>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/ksyms/find/kernel_finder.h"

namespace kvmprof::cli {

// For commands that offer the same guest files to several recordings: a file is unused only if it
// serves none of them.
class UnusedGuestFiles {
 public:
  // Call it with each recording's settings, before they are used.
  void watch(ksyms::KernelFiles& files);
  // Fails for a guest's root, and notes any other file.
  void tell(const ksyms::KernelFiles& files, Diagnostics& diagnostics) const;

 private:
  size_t sides_ = 0;
  // For each VM=FILE of the guest options, the sides that had no use for it, and why.
  std::map<std::pair<std::string, std::string>, std::map<size_t, std::string>> reasons_;
};

}  // namespace kvmprof::cli
