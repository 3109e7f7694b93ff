#include "syntax/event_grammar.h"

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "syntax/breakpoints.h"

namespace kvmprof::events {
namespace {

// Removes and returns what comes before the first of `stops` that is not in quotes.
std::string_view take_before(std::string_view& text, std::string_view stops) {
  bool quoted = false;
  size_t end = 0;
  for (; end < text.size(); ++end) {
    if (text[end] == '\'') quoted = !quoted;
    if (!quoted && stops.find(text[end]) != std::string_view::npos) break;
  }
  if (quoted) fail_usage("a quote is not closed");
  const std::string_view part = trim(text.substr(0, end));
  text.remove_prefix(end);
  return part;
}

std::string_view take_modifiers(std::string_view& text) {
  consume_prefix(text, ":");
  return take_before(text, ",{}");
}

EventText take_event(std::string_view& text) {
  const std::string_view start = text;
  EventText event{.name = take_before(text, ",/{}")};
  if (event.name.empty()) fail_usage("the name of an event is missing");
  // A breakpoint's length has a slash too, and no term begins with a digit.
  if (event.name.starts_with(kBreakpointPrefix) && text.starts_with('/') &&
      text.find_first_of("0123456789") == 1) {
    text.remove_prefix(1);
    take_before(text, ",/{}");
    event.name = trim(start.substr(0, start.size() - text.size()));
  }
  if (consume_prefix(text, "/")) {
    event.terms = split_terms(take_before(text, "/"));
    if (!consume_prefix(text, "/")) fail_usage("the terms have no closing '/'");
    event.modifiers = take_modifiers(text);
  }
  event.whole = trim(start.substr(0, start.size() - text.size()));
  return event;
}

GroupText take_group(std::string_view& text) {
  std::string_view inside = text;
  const std::string_view name = take_before(inside, ",/{}");
  if (!consume_prefix(inside, "{")) return {.events = {take_event(text)}};

  GroupText group{.has_braces = true, .name = name};
  text = inside;
  do {
    if (trim(text).starts_with('{')) fail_usage("groups cannot be nested");
    group.events.push_back(take_event(text));
  } while (consume_prefix(text, ","));
  if (!consume_prefix(text, "}")) fail_usage("the group has no closing '}}'");
  group.modifiers = take_modifiers(text);
  return group;
}

}  // namespace

std::vector<GroupText> split_event_list(std::string_view text) {
  std::vector<GroupText> groups = {take_group(text)};
  while (consume_prefix(text, ",")) groups.push_back(take_group(text));
  if (!text.empty()) fail_usage("unexpected '{}'", text[0]);
  return groups;
}

std::vector<TermText> split_terms(std::string_view text) {
  std::vector<TermText> terms;
  for (bool more = !trim(text).empty(); more; more = consume_prefix(text, ",")) {
    TermText term{.name = take_before(text, ",=")};
    if (term.name.empty()) fail_usage("the name of a term is missing");
    if (consume_prefix(text, "=")) {
      std::string_view value = take_before(text, ",");
      if (consume_prefix(value, "'")) consume_suffix(value, "'");
      term.value = value;
    }
    terms.push_back(term);
  }
  return terms;
}

}  // namespace kvmprof::events
