#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kvmprof/guest/linux_kernel.h"

namespace kvmprof {

// Where a table of ORC rows lies. Empty for code that has none.
struct OrcLocation {
  GuestVirtual addresses;
  GuestVirtual rows;
  uint64_t count = 0;
};

// One load of a module. It never changes: a module that does is another one.
struct GuestModule {
  std::string name;
  Range<GuestVirtual> text;
  BuildId build_id;
  OrcLocation orc;
  std::vector<GuestSymbol> symbols;
};

using GuestModules = std::vector<std::shared_ptr<const GuestModule>>;

}  // namespace kvmprof
