#include "kvmprof/events/syntax/event_syntax.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <exception>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/catalog/pmu.h"
#include "kvmprof/events/catalog/tracepoint_folder.h"

#include "catalog/generic_events.h"
#include "catalog/libpfm_events.h"
#include "syntax/breakpoints.h"
#include "syntax/event_grammar.h"
#include "syntax/event_terms.h"

namespace kvmprof::events {
namespace {

// One of the events that a name stands for.
struct Match {
  ChosenEvent event;
  const Pmu* pmu = nullptr;    // when it is tied to one
  std::string_view modifiers;  // those that were part of the name
};
using Matches = std::vector<Match>;

Match match_of(const perfdata::Attr& attr, std::string_view name, std::string_view modifiers) {
  return {.event = {{.attr = attr, .name = std::string(name)}}, .modifiers = modifiers};
}

// "cycles:u" for one kind of core is "cpu_atom/cycles/u".
void tie_to_pmu(Match& match, const Pmu& pmu, const EventText& text) {
  match.pmu = &pmu;
  if (!pmu.is_hybrid) return;
  match.event.name = fmt::format("{}/{}/{}{}", pmu.name, text.name.substr(0, text.name.find(':')),
                                 match.modifiers, text.modifiers);
}

// Tries the meanings of a name from the cheapest to the dearest.
class EventFinder {
 public:
  EventFinder(const KernelFolders& folders, const ChoiceNames& own_events)
      : folders_(folders), own_events_(own_events), pmus_(read_pmus(folders.sysfs)) {}

  Matches find(const EventText& text) const {
    Matches matches = find_on_named_pmu(text);
    if (matches.empty()) matches = find_own(text);
    if (matches.empty()) matches = find_by_name(text);
    for (Match& match : matches) {
      apply_modifiers(match.modifiers, match.event);
      apply_modifiers(text.modifiers, match.event);
    }
    return matches;
  }

 private:
  Matches find_on_named_pmu(const EventText& text) const {
    const auto pmu = std::ranges::find(pmus_, text.name, &Pmu::name);
    if (!text.terms || pmu == pmus_.end()) return {};
    Match match = match_of({}, text.whole, "");
    match.pmu = &*pmu;
    apply_pmu_terms(*pmu, *text.terms, match.event);
    return {match};
  }

  Matches find_own(const EventText& text) const {
    std::string_view modifiers = text.name;
    if (text.terms || std::ranges::count(own_events_, take_until(modifiers, ':')) == 0) return {};
    return {match_of({.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY}, text.whole,
                     modifiers)};
  }

  Matches find_by_name(const EventText& text) const {
    Matches matches = find_breakpoint(text);
    if (matches.empty()) matches = find_generic(text);
    if (matches.empty()) {
      // Aliases alone take their PMU's terms as well as the common ones.
      if (matches = find_aliases(text); !matches.empty()) return matches;
      matches = find_tracepoints_or_libpfm(text);
    }
    for (Match& match : matches) {
      if (text.terms) apply_common_terms(*text.terms, match.event);
    }
    return matches;
  }

  static Matches find_breakpoint(const EventText& text) {
    std::string_view rest = text.name;
    if (!consume_prefix(rest, kBreakpointPrefix)) return {};
    const perfdata::Attr attr = take_breakpoint(rest);
    return {match_of(attr, text.whole, rest)};
  }

  Matches find_generic(const EventText& text) const {
    std::string_view modifiers = text.name;
    const auto attr = find_generic_event(take_until(modifiers, ':'));
    if (!attr) return {};
    Matches matches;
    for (const Pmu& pmu : pmus_) {
      if (!pmu.is_hybrid || attr->type == PERF_TYPE_SOFTWARE) continue;
      matches.push_back(match_of(on_core_pmu(*attr, pmu), text.whole, modifiers));
      tie_to_pmu(matches.back(), pmu, text);
    }
    if (matches.empty()) matches.push_back(match_of(*attr, text.whole, modifiers));
    return matches;
  }

  Matches find_aliases(const EventText& text) const {
    std::string_view modifiers = text.name;
    const std::string_view alias = take_until(modifiers, ':');
    if (!modifiers.empty() && !are_modifiers(modifiers)) return {};
    std::vector<TermText> terms = text.terms.value_or(std::vector<TermText>());
    terms.push_back({.name = alias});
    Matches matches;
    for (const Pmu& pmu : pmus_) {
      if (!pmu.definition_of(alias)) continue;
      Match& match = matches.emplace_back(match_of({}, text.whole, modifiers));
      tie_to_pmu(match, pmu, text);
      apply_pmu_terms(pmu, terms, match.event);
    }
    return matches;
  }

  // Both are written A:B, so lacking tracefs is an error only if libpfm4 does not know the name.
  Matches find_tracepoints_or_libpfm(const EventText& text) const {
    std::exception_ptr no_tracefs;
    try {
      if (Matches matches = find_tracepoints(text); !matches.empty()) return matches;
    } catch (const Error&) {
      no_tracefs = std::current_exception();
    }
    if (Matches matches = find_libpfm(text); !matches.empty()) return matches;
    const bool misspelt_with_modifiers = are_modifiers(text.name.substr(text.name.find(':') + 1));
    if (no_tracefs && !misspelt_with_modifiers) std::rethrow_exception(no_tracefs);
    fail_usage("this machine has no {} '{}'; 'kvmprof list' shows what it has",
               text.terms ? "PMU or event" : "event", printable(text.name));
  }

  Matches find_tracepoints(const EventText& text) const {
    std::string_view modifiers = text.name;
    const std::string system(take_until(modifiers, ':'));
    const std::string name(take_until(modifiers, ':'));
    Matches matches;
    if (name.empty()) return matches;
    for (const Tracepoint& found : TracepointFolder(folders_).find(system, name)) {
      const perfdata::Attr attr{.type = PERF_TYPE_TRACEPOINT, .config = found.id};
      matches.push_back(match_of(attr, found.full_name(), modifiers));
    }
    return matches;
  }

  Matches find_libpfm(const EventText& text) const {
    std::string name(text.name);
    std::string_view modifiers;
    if (const size_t colon = name.rfind(':'); colon != std::string::npos) {
      // Some unit masks look like modifiers: L2_LINES_IN:S.
      const std::string_view last = text.name.substr(colon + 1);
      if (are_modifiers(last) && !is_libpfm_unit_mask(name.substr(0, colon), last)) {
        modifiers = last;
        name.resize(colon);
      }
    }
    const auto attr = find_libpfm_event(name);
    if (!attr) return {};
    Match match = match_of(*attr, text.whole, modifiers);
    match.event.chose_privilege =
        attr->has(perfdata::AttrFlag::ExcludeUser) || attr->has(perfdata::AttrFlag::ExcludeKernel);
    const auto pmu = std::ranges::find(pmus_, attr->type, &Pmu::type);
    if (pmu != pmus_.end()) match.pmu = &*pmu;
    return {match};
  }

  const KernelFolders& folders_;
  const ChoiceNames& own_events_;
  std::vector<Pmu> pmus_;
};

// A group runs as a whole, so all its members are confined to the CPUs of any one of them.
void add_group(std::span<const Match> members, const GroupText& text,
               std::vector<ChosenEvent>& events) {
  std::vector<int> cpus;
  for (const Match& member : members) {
    if (member.pmu == nullptr || member.pmu->cpus.empty()) continue;
    cpus = parse_cpu_list(member.pmu->cpus).value_or(cpus);
  }
  const size_t leader = events.size();
  for (const Match& member : members) {
    ChosenEvent event = member.event;
    apply_modifiers(text.modifiers, event);
    event.leader = leader;
    event.cpus = cpus;
    // The kernel lets only a leader be pinned.
    if (events.size() > leader) event.attr.set(perfdata::AttrFlag::Pinned, false);
    events.push_back(std::move(event));
  }
  events[leader].group_size = members.size();
  events[leader].group_name = text.name;
}

bool is_on_one_kind_of_core(const Match& match) {
  return match.pmu != nullptr && match.pmu->is_hybrid;
}

// A group cannot span two kinds of core, so each gets its own, with the events that run on any.
void add_group_for_each_kind_of_core(const Matches& members, const GroupText& text,
                                     std::vector<ChosenEvent>& events) {
  std::vector<const Pmu*> kinds;
  for (const Match& member : members) {
    const bool is_new = std::ranges::count(kinds, member.pmu) == 0;
    if (is_new && is_on_one_kind_of_core(member)) kinds.push_back(member.pmu);
  }
  if (kinds.empty()) add_group(members, text, events);
  for (const Pmu* kind : kinds) {
    Matches own = members;
    std::erase_if(own, [&](const Match& match) {
      return is_on_one_kind_of_core(match) && match.pmu != kind;
    });
    add_group(own, text, events);
  }
}

void add_events(const GroupText& group, const EventFinder& finder,
                std::vector<ChosenEvent>& events) {
  Matches matches;
  for (const EventText& text : group.events) {
    std::ranges::move(finder.find(text), std::back_inserter(matches));
  }
  if (group.has_braces) return add_group_for_each_kind_of_core(matches, group, events);
  for (const Match& match : matches) add_group({&match, 1}, group, events);
}

}  // namespace

std::vector<ChosenEvent> parse_events(const std::vector<std::string>& texts,
                                      const KernelFolders& folders, const ChoiceNames& own_events) {
  const EventFinder finder(folders, own_events);
  std::vector<ChosenEvent> events;
  for (size_t list = 0; const std::string& text : texts) {
    const size_t first = events.size();
    try {
      for (const GroupText& group : split_event_list(text)) add_events(group, finder, events);
    } catch (const UsageError& error) {
      fail_usage("-e '{}': {}", printable(text), error.what());
    }
    for (ChosenEvent& event : std::span(events).subspan(first)) event.list = list;
    ++list;
  }
  return events;
}

}  // namespace kvmprof::events
