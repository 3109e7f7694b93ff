#include "options/reading/table_options.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <array>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/format/branch_flags.h"

#include "messages.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

constexpr uint64_t kWidestColumn = 4096;

using Layout = analysis::CallGraphSettings::Layout;
using Order = analysis::CallGraphSettings::Order;
using Key = analysis::CallGraphSettings::Key;
using BranchValue = analysis::CallGraphSettings::Value;

constexpr auto kLayouts = std::to_array<Choice<Layout>>({{"none", Layout::None},
                                                         {"graph", Layout::Graph},
                                                         {"flat", Layout::Flat},
                                                         {"fractal", Layout::Fractal},
                                                         {"folded", Layout::Folded}});
constexpr auto kCallOrders =
    std::to_array<Choice<Order>>({{"caller", Order::Caller}, {"callee", Order::Callee}});
constexpr auto kNodeKeys = std::to_array<Choice<Key>>(
    {{"function", Key::Function}, {"address", Key::Address}, {"srcline", Key::Srcline}});
constexpr auto kBranchValues =
    std::to_array<Choice<BranchValue>>({{"percent", BranchValue::Percent},
                                        {"period", BranchValue::Period},
                                        {"count", BranchValue::Count}});

// Any start of a word will do.
bool choose_by_prefix(std::string_view word, const auto& choices, auto& target) {
  for (const auto& [name, value] : choices) {
    if (!name.starts_with(word)) continue;
    target = value;
    return true;
  }
  return false;
}

// Gives what the word has set, or nothing if it is no such word.
std::string_view apply_word(std::string_view word, output::TableChoices& choices) {
  analysis::CallGraphSettings& settings = choices.histogram.call_graph;
  if (choose_by_prefix(word, kLayouts, settings.layout)) return "layout";
  if (choose_by_prefix(word, kCallOrders, choices.call_graph_order)) return "order";
  if (choose_by_prefix(word, kNodeKeys, settings.key)) return "key";
  return choose_by_prefix(word, kBranchValues, settings.value) ? "value" : "";
}

ChoiceNames call_graph_words() {
  ChoiceNames all = choice_names(kLayouts);
  for (const auto& names :
       {choice_names(kCallOrders), choice_names(kNodeKeys), choice_names(kBranchValues)}) {
    all.insert(all.end(), names.begin(), names.end());
  }
  return all;
}

// The value of `report -g`: words in any order, such as "fractal,2,callee".
void parse_call_graph_style(std::string_view text, output::TableChoices& choices) {
  analysis::CallGraphSettings& settings = choices.histogram.call_graph;
  bool has_threshold = false;
  for (const std::string_view word : split(text, ',')) {
    if (!apply_word(word, choices).empty()) continue;
    const auto number = parse_decimal(word);
    if (!number || *number < 0) refuse_choice(word, call_graph_words());
    if (std::exchange(has_threshold, true)) {
      settings.print_limit = integer_value(word, 0, UINT32_MAX);
    } else {
      settings.threshold = *number;
    }
  }
}

// A second -g replaces only the words that it has one of the same kind for.
std::vector<Assignment> assignments_of_call_graph_style(std::string_view text) {
  std::vector<Assignment> assignments;
  output::TableChoices unused;
  bool has_threshold = false;
  for (const std::string_view word : split(text, ',')) {
    std::string_view aspect = apply_word(word, unused);
    if (aspect.empty()) aspect = std::exchange(has_threshold, true) ? "limit" : "threshold";
    assignments.push_back({std::string(word), std::string(aspect)});
  }
  return assignments;
}

}  // namespace

TableOptions::TableOptions(std::string_view default_keys)
    : default_keys_(default_keys),
      choices_{.default_keys = analysis::parse_sort_keys(default_keys, {})} {}

void TableOptions::declare_columns(Options& options, std::string_view fields_option) {
  options.words("-s,--sort", "KEYS",
                fmt::format("what makes a row: {{}} (default: {})", default_keys_),
                choice_names(analysis::dimensions::all()), [this](std::string_view text) {
                  choices_.sort = analysis::parse_sort_keys(text, {});
                  choices_.sort_text = text;
                  choices_.sort_adds = text.starts_with('+');
                });
  options.words(fields_option, "LIST", "the columns: {}", analysis::sort_key_names(),
                [this](std::string_view text) {
                  choices_.fields = analysis::parse_sort_keys(text, {});
                  choices_.fields_add = text.starts_with('+') || choices_.fields.empty();
                });
  options.flag("-n,--show-nr-samples", "add a column of sample counts", choices_.sample_counts);
  options.flag("--show-total-period", "add a column of summed periods", choices_.periods);
  options.flag("--show-cpu-utilization", "split the overhead into kernel and user, host and guest",
               choices_.cpu_utilization);
  options.flag("--children", "count a function's callees towards it (default with stacks)",
               choices_.children);
  options.flag("-H,--hierarchy", "nest the rows by their keys", choices_.histogram.hierarchy);
  declare_percentage(options, choices_.histogram.relative);
  options.value("--percent-limit", "PERCENT", "leave out rows and branches below this share",
                [this](std::string_view text) {
                  choices_.report.percent_limit = choices_.histogram.call_graph.threshold =
                      percent_value(text);
                });
  options.value(
      "-w,--column-widths", "LIST", "the width of each column; 0 fits it",
      [this](std::string_view text) {
        choices_.report.columns.widths.clear();
        for (const std::string_view width : split(text, ',')) {
          choices_.report.columns.widths.push_back(integer_value(width, 0, kWidestColumn));
        }
      });
  options.flag("-v,--verbose", "show whole paths, and an address of each symbol",
               choices_.histogram.verbose);
  options.flag("--raw-trace", "for the key 'trace', list a tracepoint's fields one by one",
               choices_.profile.raw_trace);
  options.yield_abbreviations();
}

void TableOptions::declare_counting(Options& options) {
  options.value(
      "-b,--branch-stack", {}, "count the branches that the samples hold",
      [this](std::string_view) { choices_.branches = true; }, Options::Value::None);
  options.value(
      "--no-branch-stack", {}, "count the samples themselves (the default)",
      [this](std::string_view) { choices_.branches = false; }, Options::Value::None);
  options.flag("--branch-history", "show the branches that led to a sample, as its call graph",
               choices_.profile.branch_history);
  options.yield_abbreviations();
  options.flag("--mem-mode", "count memory accesses by their weight", choices_.accesses);
  options.yield_abbreviations();
}

void TableOptions::declare_call_graphs(Options& options) {
  options.words(
      "-g,--call-graph", "STYLE",
      "how to draw call graphs: {}, a threshold and a print limit (default: graph,0.5,caller)",
      call_graph_words(), [this](std::string_view text) { parse_call_graph_style(text, choices_); },
      Options::Value::Optional);
  options.combines(assignments_of_call_graph_style);
  options.flag("-G,--inverted", "draw call graphs from the callers down", [this](bool on) {
    choices_.call_graph_order = on ? analysis::CallGraphSettings::Order::Caller
                                   : analysis::CallGraphSettings::Order::Callee;
  });
}

void TableOptions::declare_group_order(Options& options) {
  options.value("--group-sort-idx", "N", "sort by a group's Nth event; the leader is 0",
                [this](std::string_view text) {
                  choices_.histogram.group_sort_index = integer_value(text, 0, UINT16_MAX);
                  sorts_by_member_ = true;
                });
}

void TableOptions::declare_details(Options& options) {
  options.flag("-q,--quiet", "print only the rows", choices_.report.quiet);
  options.value("-t,--field-separator", "TEXT",
                "put this between columns; in a name it becomes '.'",
                parse_into(choices_.report.columns.separator, separator_value));
  options.flag("--group", "show the events of a group side by side, or all if there is none",
               choices_.group);
  declare_group_order(options);
  options.flag("--skip-empty", "leave out events that have no samples (the default)",
               choices_.histogram.skips_empty);
  options.yield_abbreviations();
  options.flag("--show-ref-call-graph", "give events without stacks those of an event with them",
               choices_.report.lends_stacks);
  options.yield_abbreviations();
  options.value("-p,--parent", "REGEX", "add the first matching function of each stack as a key",
                [this](std::string_view text) {
                  choices_.histogram.parent_pattern = text;
                  choices_.has_parent_pattern = true;
                });
  options.flag("-x,--exclude-other", "only samples that have such a parent",
               choices_.histogram.needs_parent);
  options.value("--time-quantum", "TIME",
                "the length of a slice for the key 'time' (default: 100ms)",
                parse_into(choices_.profile.time_quantum, analysis::parse_time_quantum));
  options.flag("--ns", "print times to the nanosecond", choices_.report.columns.style.nanoseconds);
  options.value("--samples", "N", "keep N random samples of each row",
                integer_into(choices_.profile.samples_per_row, 0, UINT32_MAX));
}

void TableOptions::note_other_views(const perfdata::Metadata& metadata, Context& context) const {
  const auto has_branches = [](const perfdata::Event& event) {
    return event.attr.samples(PERF_SAMPLE_BRANCH_STACK) &&
           !perfdata::has_branch_call_stack(event.attr);
  };
  const auto is_tracepoint = [](const perfdata::Event& event) {
    return event.attr.type == PERF_TYPE_TRACEPOINT;
  };
  if (choices_.counted() != analysis::Counted::Samples || choices_.report.quiet) return;
  if (!choices_.branches && !choices_.profile.branch_history &&
      std::ranges::any_of(metadata.events, has_branches)) {
    context.messages.note(
        "the samples have branch stacks: -b counts those, and --branch-history shows them as call "
        "graphs");
  }
  if (!choices_.sort && choices_.fields.empty() &&
      std::ranges::all_of(metadata.events, is_tracepoint))
    context.messages.note("the samples are of tracepoints: --sort trace shows their fields");
}

void TableOptions::check(const perfdata::Metadata& metadata) const {
  const auto lacks = [&](uint64_t field) {
    return std::ranges::none_of(
        metadata.events, [&](const perfdata::Event& event) { return event.attr.samples(field); });
  };
  const analysis::Counted counted = choices_.counted();
  if ((counted == analysis::Counted::Branches || choices_.profile.branch_history) &&
      lacks(PERF_SAMPLE_BRANCH_STACK))
    fail("this recording has no branch stacks to show; record with -b");
  if (counted == analysis::Counted::Accesses && lacks(PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_ADDR))
    fail("this recording has no memory accesses to show; record with -d, and -W for weights");
  if (choices_.histogram.hierarchy && !choices_.fields.empty())
    fail_usage("--hierarchy and --fields exclude each other");
  using Grouping = analysis::HistogramSettings::Grouping;
  const Grouping chosen = choices_.grouping(metadata);
  const bool shows_group = chosen == Grouping::All
                               ? metadata.events.size() > 1
                               : chosen == Grouping::AsRecorded && output::has_groups(metadata);
  if (sorts_by_member_ && !shows_group) {
    fail_usage(
        "--group-sort-idx needs a group of events\n"
        "record one with -e '{{cycles,instructions}}', or join separate events with --group");
  }
  if (has(choices_.profile_settings().keys, analysis::dimensions::kParent) &&
      !output::has_stacks(metadata)) {
    fail("the key 'parent' needs stacks, which this recording lacks; record with -g");
  }
}

output::ReportPlan TableOptions::plan(const perfdata::Metadata& metadata, bool has_guest_samples,
                                      const Context& context) const {
  output::ReportPlan plan = choices_.plan(metadata, has_guest_samples, !context.kvm);
  plan.report.columns.colored = context.colored;
  return plan;
}

}  // namespace kvmprof::cli
