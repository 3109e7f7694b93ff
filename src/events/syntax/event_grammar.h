// Cuts the text of -e into its parts, without knowing what any name means.
// The parts are views of the text. Bad syntax throws UsageError.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace kvmprof::events {

struct TermText {
  std::string_view name;
  std::optional<std::string_view> value;  // without its quotes
};

// NAME or NAME/TERMS/MODIFIERS.
struct EventText {
  std::string_view whole;
  // With all its colons, since only its meaning tells a modifier from a tracepoint's second half.
  std::string_view name;
  std::optional<std::vector<TermText>> terms;
  std::string_view modifiers;
};

// NAME{EVENTS}:MODIFIERS, or an event on its own.
struct GroupText {
  bool has_braces = false;
  std::string_view name;
  std::vector<EventText> events;
  std::string_view modifiers;
};

std::vector<GroupText> split_event_list(std::string_view text);

// "event=0x3c,edge,name='a,b'"
std::vector<TermText> split_terms(std::string_view text);

}  // namespace kvmprof::events
