#include "syntax/event_terms.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/syntax/sample_contents.h"

#include "catalog/generic_events.h"
#include "trace/intel_pt_terms.h"

namespace kvmprof::events {
namespace {

constexpr std::string_view kCommonTerms =
    "period, freq, name, call-graph, max-stack, stack-size, time, inherit, no-inherit, overwrite, "
    "no-overwrite, branch_type, aux-sample-size, config, config1, config2";

// A term without a value stands for 1.
uint64_t number_of(const TermText& term, uint64_t lowest = 0, uint64_t highest = UINT64_MAX) {
  const auto number = term.value ? parse_number(*term.value) : 1;
  if (!number) fail_usage("the term '{}' needs a number", term.name);
  if (*number < lowest) fail_usage("the term '{}' must be at least {}", term.name, lowest);
  if (*number > highest) fail_usage("the term '{}' can be at most {}", term.name, highest);
  return *number;
}

std::string text_of(const TermText& term) {
  if (!term.value || term.value->empty()) fail_usage("the term '{}' needs a value", term.name);
  return std::string(*term.value);
}

bool apply_common_term(const TermText& term, ChosenEvent& event) {
  SamplingTerms& sampling = event.terms;
  if (uint64_t* const field = config_field(event.attr, term.name)) {
    *field = number_of(term);
  } else if (term.name == "period") {
    sampling.period = number_of(term, 1, INT64_MAX);
    sampling.frequency.reset();
  } else if (term.name == "freq") {
    sampling.frequency = number_of(term, 1, INT32_MAX);
    sampling.period.reset();
  } else if (term.name == "name") {
    event.name = text_of(term);
  } else if (term.name == "call-graph") {
    sampling.call_graph = text_of(term);
  } else if (term.name == "branch_type") {
    sampling.branches = term.value == "no" ? 0 : parse_branch_filter(text_of(term));
  } else if (term.name == "aux-sample-size") {
    sampling.aux_sample_size =
        static_cast<uint32_t>(number_of(term, 0, AuxSettings::kLargestSample));
  } else if (term.name == "max-stack") {
    sampling.max_stack = static_cast<uint16_t>(number_of(term, 1, UINT16_MAX));
  } else if (term.name == "stack-size") {
    sampling.stack_size = static_cast<uint32_t>(number_of(term, 1, CallGraph::kLargestStackCopy));
  } else if (term.name == "time") {
    sampling.time = number_of(term, 0, 1) == 1;
  } else if (term.name == "inherit" || term.name == "no-inherit") {
    sampling.inherit = (number_of(term, 0, 1) == 1) == (term.name == "inherit");
  } else if (term.name == "overwrite" || term.name == "no-overwrite") {
    sampling.overwrite = (number_of(term, 0, 1) == 1) == (term.name == "overwrite");
  } else {
    return false;
  }
  return true;
}

void apply_pmu_term(const Pmu& pmu, const TermText& term, ChosenEvent& event) {
  if (apply_common_term(term, event)) return;
  std::vector<std::string> known = pmu.terms();
  if (std::ranges::find(known, term.name) == known.end()) {
    known.emplace_back(kCommonTerms);
    fail_usage(
        "{} has no event or term '{}'; 'kvmprof list pmu' shows its events, and its terms "
        "are {}",
        pmu.name, printable(term.name), join(known, ", "));
  }
  pmu.set_term(event.attr, term.name, number_of(term));
}

// A "?" in a definition is a parameter, for which the user must give a term.
void apply_definition(const Pmu& pmu, std::string_view definition, std::span<const TermText> given,
                      ChosenEvent& event) {
  for (const TermText& term : split_terms(definition)) {
    if (term.value != "?") {
      apply_pmu_term(pmu, term, event);
    } else if (std::ranges::find(given, term.name, &TermText::name) == given.end()) {
      fail_usage("the event needs the term '{}'", term.name);
    }
  }
}

// False unless `name` is one of the PMU's events.
bool apply_event_name(const Pmu& pmu, std::string_view name, std::span<const TermText> given,
                      ChosenEvent& event) {
  if (const auto definition = pmu.definition_of(name)) {
    apply_definition(pmu, *definition, given, event);
    event.measure = pmu.measure_of(name);
    return true;
  }
  const auto generic = find_generic_event(name);
  if (!generic || generic->type == PERF_TYPE_SOFTWARE) return false;
  if (!pmu.is_core && generic->type != PERF_TYPE_RAW) return false;
  event.attr = on_core_pmu(*generic, pmu);
  return true;
}

}  // namespace

void apply_common_terms(std::span<const TermText> terms, ChosenEvent& event) {
  for (const TermText& term : terms) {
    if (!apply_common_term(term, event)) {
      fail_usage("unknown term '{}'; the terms are {}", printable(term.name), kCommonTerms);
    }
  }
}

void apply_pmu_terms(const Pmu& pmu, std::span<const TermText> terms, ChosenEvent& event) {
  event.attr.type = pmu.type;
  if (pmu.name == kIntelPtPmu) {
    event.is_trace = true;
    event.chose_sync_period = std::ranges::count(terms, "psb_period", &TermText::name) > 0;
    set_intel_pt_defaults(pmu, event.attr);
  }
  // The named event goes first, so that the other terms override it wherever they stand.
  std::vector<TermText> others;
  bool named = false;
  for (const TermText& term : terms) {
    if (term.value || !apply_event_name(pmu, term.name, terms, event)) {
      others.push_back(term);
    } else if (std::exchange(named, true)) {
      fail_usage("the terms name more than one event");
    }
  }
  for (const TermText& term : others) apply_pmu_term(pmu, term, event);
}

}  // namespace kvmprof::events
