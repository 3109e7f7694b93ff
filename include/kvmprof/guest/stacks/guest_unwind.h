#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kvmprof/base/choices.h"

namespace kvmprof::guest {

// How a guest's kernel stacks are walked.
enum class GuestUnwind : uint8_t { Auto, Orc, FramePointers, Scan };

// As --guest-unwind and recordings spell them.
inline constexpr auto kGuestUnwindChoices =
    std::to_array<Choice<GuestUnwind>>({{"auto", GuestUnwind::Auto},
                                        {"orc", GuestUnwind::Orc},
                                        {"fp", GuestUnwind::FramePointers},
                                        {"scan", GuestUnwind::Scan}});

constexpr std::string_view guest_unwind_name(GuestUnwind method) {
  return kGuestUnwindChoices[static_cast<size_t>(method)].name;
}

}  // namespace kvmprof::guest
