#pragma once

#include <cstdint>

namespace kvmprof::events {

// For Attr::sample_regs_user: all that a 64-bit kernel gives, which is all but DS, ES, FS and GS.
constexpr uint64_t kUnwindRegisters = 0xff0fff;

}  // namespace kvmprof::events
