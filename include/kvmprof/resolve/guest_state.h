#pragma once

#include <string_view>

namespace kvmprof::resolve {

// The states in which a guest's task can wait, the most alarming first.
inline constexpr std::string_view kGuestStates = "DRTtS?PI";

// Task::guest_state as text: one of those letters, or "-".
constexpr std::string_view guest_state_name(char state) {
  const size_t index = kGuestStates.find(state);
  return index == std::string_view::npos ? "-" : kGuestStates.substr(index, 1);
}

}  // namespace kvmprof::resolve
