#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/ksyms/find/kernel_finder.h"

namespace kvmprof::ksyms {

// The folders in which the user has copied or mounted the file systems of guests.
class GuestRoots {
 public:
  // Fails for a --guestroot that is no folder.
  explicit GuestRoots(const KernelFiles& files);

  // In the order in which to search them.
  std::vector<std::string> folders_of(const GuestFacts& guest) const;
  // The roots that were given as VM=DIR.
  std::vector<GuestPath> bound() const;

 private:
  std::vector<GuestPath> roots_;  // one without a VM serves each guest that has none
  std::string mount_;
};

}  // namespace kvmprof::ksyms
