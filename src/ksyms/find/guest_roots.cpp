#include "kvmprof/ksyms/find/guest_roots.h"

#include <algorithm>
#include <iterator>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/vm_name.h"

namespace kvmprof::ksyms {

GuestRoots::GuestRoots(const KernelFiles& files) : mount_(files.guest_mount) {
  for (const auto& [vm, folder] : files.guest_roots) {
    if (!is_directory(folder)) fail("--guestroot: {} is not a folder", folder);
    roots_.push_back({VmSelector(vm).is_all() ? "" : vm, folder});
  }
}

std::vector<std::string> GuestRoots::folders_of(const GuestFacts& guest) const {
  std::vector<std::string> own;
  std::vector<std::string> shared;
  for (const auto& [vm, folder] : roots_) {
    if (vm.empty()) shared.push_back(folder);
    if (guest.is_called(vm)) own.push_back(folder);
  }
  if (!own.empty()) shared.clear();
  const std::string mounted = fmt::format("{}/{}", mount_, guest.pid);
  if (!mount_.empty() && guest.predecessors == 0 && is_directory(mounted)) own.push_back(mounted);
  own.insert(own.end(), shared.begin(), shared.end());
  return own;
}

std::vector<GuestPath> GuestRoots::bound() const {
  std::vector<GuestPath> bound;
  std::ranges::copy_if(roots_, std::back_inserter(bound),
                       [](const GuestPath& root) { return !root.vm.empty(); });
  return bound;
}

}  // namespace kvmprof::ksyms
