#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

// Where a table of ORC rows lies. Empty for code that has none.
struct OrcLocation {
  GuestVirtual addresses;
  GuestVirtual rows;
  uint64_t count = 0;
};

// One load of a module. A module that changes in the guest becomes another GuestModule.
struct GuestModule {
  std::string name;
  Range<GuestVirtual> text;
  Range<GuestVirtual> init_text;  // empty once the module is live, since it is then freed
  BuildId build_id;
  OrcLocation orc;
  std::vector<GuestSymbol> symbols;  // in the order of /proc/kallsyms
};

using GuestModules = std::vector<std::shared_ptr<const GuestModule>>;

// The next two functions keep the order of /proc/modules, and count what they cannot read.
GuestModules read_guest_modules(const LinuxKernel& kernel, Diagnostics& diagnostics);
// What /proc/modules shows to root.
std::string guest_proc_modules(const LinuxKernel& kernel, Diagnostics& diagnostics);

}  // namespace kvmprof::guest
