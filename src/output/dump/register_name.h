#pragma once

#include <array>
#include <string>

#include <fmt/core.h>

#include "kvmprof/perfdata/header/architecture.h"

namespace kvmprof::output {

// By the bit in an attr's mask. A vector register takes two.
inline std::string register_name(size_t bit, std::string_view arch) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"AX", "BX", "CX", "DX", "SI", "DI", "BP", "SP", "IP",
                                       "FLAGS", "CS", "SS", "DS", "ES", "FS", "GS"});
  if (!perfdata::is_x86(arch)) return "unknown";
  if (bit < kNames.size()) return std::string(kNames[bit]);
  if (bit < 24) return fmt::format("R{}", bit - 8);
  return bit < 32 ? "unknown" : fmt::format("XMM{}", (bit - 32) / 2);
}

}  // namespace kvmprof::output
