#include "syntax/event_modifiers.h"

#include <initializer_list>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::events {
namespace {

constexpr std::string_view kModifiers = "ukhGHpPSDI";
constexpr uint64_t kHighestPrecision = 3;

// The first letter of a family shuts out the whole family, and each letter lets its own part in.
void include(perfdata::Attr& attr, perfdata::AttrFlag part, bool& chosen,
             std::initializer_list<perfdata::AttrFlag> family) {
  if (!std::exchange(chosen, true)) {
    for (const perfdata::AttrFlag flag : family) attr.set(flag);
  }
  attr.set(part, false);
}

void include_privilege(ChosenEvent& event, perfdata::AttrFlag level) {
  include(event.attr, level, event.chose_privilege,
          {perfdata::AttrFlag::ExcludeUser, perfdata::AttrFlag::ExcludeKernel,
           perfdata::AttrFlag::ExcludeHypervisor});
}

void include_machine(ChosenEvent& event, perfdata::AttrFlag machine) {
  include(event.attr, machine, event.chose_machine,
          {perfdata::AttrFlag::ExcludeHost, perfdata::AttrFlag::ExcludeGuest});
}

void raise_precision(perfdata::Attr& attr) {
  if (attr.precision() == kHighestPrecision) fail_usage("the highest precision is 'ppp'");
  attr.set_precision(attr.precision() + 1);
}

void apply_modifier(char letter, ChosenEvent& event) {
  switch (letter) {
    case 'u':
      include_privilege(event, perfdata::AttrFlag::ExcludeUser);
      break;
    case 'k':
      include_privilege(event, perfdata::AttrFlag::ExcludeKernel);
      break;
    case 'h':
      include_privilege(event, perfdata::AttrFlag::ExcludeHypervisor);
      break;
    case 'G':
      include_machine(event, perfdata::AttrFlag::ExcludeGuest);
      break;
    case 'H':
      include_machine(event, perfdata::AttrFlag::ExcludeHost);
      break;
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
      event.attr.set(perfdata::AttrFlag::Pinned);
      break;
    case 'I':
      event.attr.set(perfdata::AttrFlag::ExcludeIdle);
      break;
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
      (name[separator] == '/' || are_modifiers(std::string_view(name).substr(separator + 1)));
  if (!has_place_for_it) name += ':';
  name += modifier;
}

}  // namespace kvmprof::events
