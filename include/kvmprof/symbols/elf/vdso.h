#pragma once

#include <cstdint>
#include <string_view>

#include "kvmprof/base/bytes.h"

namespace kvmprof::symbols {

// As in perf's table of build ids. Maps call both "[vdso]".
constexpr std::string_view kVdsoName = "[vdso]";
constexpr std::string_view kVdso32Name = "[vdso32]";

// For a map of a 64-bit kernel that places the vdso near the stack, as on x86-64 and arm64.
constexpr bool is_32_bit_vdso(std::string_view path, uint64_t start) {
  return path == kVdsoName && start <= UINT32_MAX;
}

// The ELF image that the running kernel maps into this process. Empty when there is none.
Bytes own_vdso();

}  // namespace kvmprof::symbols
