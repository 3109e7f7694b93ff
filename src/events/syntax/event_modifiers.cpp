#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "syntax/event_terms.h"

namespace kvmprof::events {
namespace {

constexpr std::string_view kModifiers = "ukhGHpPSDI";
constexpr uint64_t kHighestPrecision = 3;

// The first letter of a family shuts out the whole family, and each letter lets its own part in.
void include(ChosenEvent& event, perfdata::AttrFlag part) {
  using enum perfdata::AttrFlag;
  const bool is_machine = part == ExcludeHost || part == ExcludeGuest;
  if (is_machine && !std::exchange(event.chose_machine, true)) {
    for (const auto flag : {ExcludeHost, ExcludeGuest}) event.attr.set(flag);
  } else if (!is_machine && !std::exchange(event.chose_privilege, true)) {
    for (const auto flag : {ExcludeUser, ExcludeKernel, ExcludeHypervisor}) event.attr.set(flag);
  }
  event.attr.set(part, false);
}

void raise_precision(perfdata::Attr& attr) {
  if (attr.precision() == kHighestPrecision) fail_usage("the highest precision is 'ppp'");
  attr.set_precision(attr.precision() + 1);
}

void apply_modifier(char letter, ChosenEvent& event) {
  using enum perfdata::AttrFlag;
  switch (letter) {
    case 'u':
      return include(event, ExcludeUser);
    case 'k':
      return include(event, ExcludeKernel);
    case 'h':
      return include(event, ExcludeHypervisor);
    case 'G':
      return include(event, ExcludeGuest);
    case 'H':
      return include(event, ExcludeHost);
    case 'p':
      if (!event.most_precise) raise_precision(event.attr);
      break;
    case 'P':
      event.most_precise = true;
      event.attr.set_precision(kHighestPrecision);
      break;
    case 'S':
      event.reads_group = true;
      break;
    case 'D':
      return event.attr.set(Pinned);
    case 'I':
      return event.attr.set(ExcludeIdle);
    default:
      fail_usage("unknown modifier '{}'; the modifiers are {}", printable({&letter, 1}),
                 kModifiers);
  }
}

}  // namespace

bool are_modifiers(std::string_view letters) {
  return !letters.empty() && letters.find_first_not_of(kModifiers) == std::string_view::npos;
}

void apply_modifiers(std::string_view letters, ChosenEvent& event) {
  for (const char letter : letters) apply_modifier(letter, event);
}

void add_modifier_to_name(std::string& name, char modifier) {
  const size_t separator = name.find_last_of(":/");
  const bool has_place_for_it =
      separator != std::string::npos &&
      (name.ends_with('/') || are_modifiers(std::string_view(name).substr(separator + 1)));
  if (!has_place_for_it) name += ':';
  name += modifier;
}

}  // namespace kvmprof::events
