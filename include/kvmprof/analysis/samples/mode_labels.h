#pragma once

#include <string_view>

#include "kvmprof/perfdata/format/perf_record.h"

namespace kvmprof::analysis {

struct ModeLabel {
  std::string_view tag;  // perf's, as it stands before a symbol
  std::string_view name;
};

constexpr ModeLabel label_of(perfdata::CpuMode mode) {
  using enum perfdata::CpuMode;
  if (mode == Kernel) return {"[k] ", "host kernel"};
  if (mode == User) return {"[.] ", "host user"};
  if (mode == GuestKernel) return {"[g] ", "guest kernel"};
  if (mode == GuestUser) return {"[u] ", "guest user"};
  return {"[H] ", ""};
}

}  // namespace kvmprof::analysis
