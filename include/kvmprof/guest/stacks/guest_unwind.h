#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kvmprof::guest {

// How a guest's kernel stacks are walked.
enum class GuestUnwind : uint8_t { Auto, Orc, FramePointers, Scan };

// As --guest-unwind and recordings spell it.
constexpr std::string_view guest_unwind_name(GuestUnwind method) {
  constexpr std::array<std::string_view, 4> kNames = {"auto", "orc", "fp", "scan"};
  return kNames[static_cast<size_t>(method)];
}

}  // namespace kvmprof::guest
