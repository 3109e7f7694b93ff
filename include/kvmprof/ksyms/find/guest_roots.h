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
  struct Root {
    std::string vm;  // empty when it serves each guest that has none of its own
    std::string folder;
  };

  // Fails for a --guestroot that is no folder.
  explicit GuestRoots(const KernelFiles& files);

  // In the order in which to search them.
  std::vector<std::string> folders_of(int32_t pid, std::string_view name,
                                      std::string_view uuid) const;
  // Those that were given as VM=DIR.
  std::vector<Root> bound() const;

 private:
  std::vector<Root> roots_;
  std::string mount_;
};

}  // namespace kvmprof::ksyms
