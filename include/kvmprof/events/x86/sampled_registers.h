#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace kvmprof::events {

// For Attr::sample_regs_user: all that a 64-bit kernel gives, which is all but DS, ES, FS and GS.
constexpr uint64_t kUnwindRegisters = 0xff0fff;
// SP and IP, without which no unwind can begin.
constexpr uint64_t kPlaceRegisters = 0x180;

// By their bits in such a mask.
constexpr auto kRegisterNames = std::to_array<std::string_view>(
    {"AX", "BX", "CX", "DX", "SI", "DI", "BP",  "SP",  "IP",  "FLAGS", "CS",  "SS",
     "",   "",   "",   "",   "R8", "R9", "R10", "R11", "R12", "R13",   "R14", "R15"});
// The XMM registers have two bits each.
constexpr int kFirstVectorRegister = 32;
constexpr int kVectorRegisters = 16;

}  // namespace kvmprof::events
