#include <algorithm>
#include <climits>
#include <filesystem>
#include <ranges>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/dump/raw_dump.h"
#include "kvmprof/output/json/json_reports.h"
#include "kvmprof/output/report/block_printer.h"
#include "kvmprof/output/report/difference_printer.h"
#include "kvmprof/output/report/report_printer.h"

#include "commands.h"
#include "options/common_options.h"
#include "options/reading/input_samples.h"
#include "options/reading/stream_options.h"
#include "wording/wording.h"

namespace kvmprof::cli {
namespace {

constexpr auto kComputations = std::to_array<Choice<analysis::Computation::Kind>>({
    {"delta", analysis::Computation::Kind::Delta},
    {"delta-abs", analysis::Computation::Kind::DeltaAbs},
    {"ratio", analysis::Computation::Kind::Ratio},
    {"cycles", analysis::Computation::Kind::Cycles},
    {"wdiff", analysis::Computation::Kind::WeightedDiff},
});

analysis::Computation computation_value(std::string_view text) {
  if (!consume_prefix(text, "wdiff:") && text != "wdiff")
    return {choose(kComputations, text).value};
  const int32_t first = parse_integer<int32_t>(take_until(text, ',')).value_or(0);
  const int32_t second = parse_integer<int32_t>(text).value_or(0);
  if (first == 0 || second == 0)
    fail_usage("expected wdiff:W1,W2, with whole weights other than 0");
  return {analysis::Computation::Kind::WeightedDiff, first, second};
}

// For an option that is given once for all sides, or once for each.
template <typename Value>
Value value_for(size_t side, const std::vector<Value>& values) {
  return values.empty() ? Value() : values[values.size() == 1 ? 0 : side];
}

void check_count(std::string_view what, size_t count, size_t sides) {
  if (count <= 1 || count == sides) return;
  fail_usage("there are {} {} for {} files; give one for all, or one for each file in order", count,
             what, sides);
}

// In "A... vs B..." a side has several files. A file of that name is a side like any other.
std::vector<Arguments> sides_of(const Arguments& operands) {
  constexpr const char* kSeparator = "vs";
  const bool has_groups = std::ranges::count(operands, kSeparator) > 0 && !path_exists(kSeparator);
  std::vector<Arguments> sides(has_groups ? 1 : 0);
  for (const std::string& operand : operands) {
    if (!has_groups || operand == kSeparator) sides.emplace_back();
    if (!has_groups || operand != kSeparator) sides.back().push_back(operand);
  }
  if (std::ranges::any_of(sides, &Arguments::empty))
    fail_usage("'vs' needs recordings on each side, as in: diff old/*.data vs new/*.data");
  return sides;
}

// Keeps other machines' samples out of the totals too. One of several VMs may be missing, not all.
void read_vms(resolve::SampleStream& samples, const ReadingOptions& reading,
              analysis::Profile& profile, std::optional<analysis::BlockCycles>& blocks,
              Diagnostics& diagnostics) {
  const analysis::Filter vms({.vms = reading.filter.vms}, samples.store());
  bool has_samples = false;
  const auto take = [&](const resolve::ResolvedSample& sample) {
    if (!vms.selects_task(sample.fields, sample.task)) return;
    has_samples = true;
    profile.on_sample(sample);
    if (blocks) blocks->on_sample(sample);
  };
  resolve::SampleVisitor sink(take, profile.focus());
  samples.run(sink);

  std::vector<Diagnostic> unknown;
  Diagnostics collector([&](const Diagnostic& told) { unknown.push_back(told); });
  vms.note_unknown_vms(has_samples ? diagnostics : collector);
  if (!unknown.empty()) fail_usage("{}: {}", reading.input, Wording().word(unknown.front()));
}

class DiffCommand : public Command {
 public:
  void declare(Options& options) override {
    options.words("-c,--compute", "HOW", "what to show: {}:W1,W2 (default: delta-abs)",
                  choice_names(kComputations),
                  parse_into(settings_.computation, computation_value));
    options.flag("-b,--baseline-only", "only rows that the baseline and another file have",
                 settings_.baseline_only);
    options.value("-o,--order", "N", "sort by the column of file N; 0 is the baseline (default: 1)",
                  integer_into(settings_.leading_side, 0, INT_MAX));
    declare_percentage(options, relative_);
    declare_layout(options);
    dump_.declare(options);
    options.value("--vm", kVmValue, "only this guest; give it once, or once for each file in order",
                  [this](std::string_view list) {
                    const std::vector<std::string_view> vms = split(list, ',');
                    if (vms.empty()) fail_usage("expected a name, a uuid, a pid or 'all'");
                    vms_.emplace_back(vms.begin(), vms.end());
                  });
    options.repeatable();
    options.value("--time", "SPAN[:SPAN...]", "only this span, as in report; or one for each file",
                  [this](std::string_view text) {
                    times_.clear();
                    for (const std::string_view span : split(text, ':')) times_.emplace_back(span);
                  });
    options.value("--label", "KEY=VALUE",
                  "only the recordings with this label; give it once, or once for each side",
                  [this](std::string_view text) { labels_.emplace_back().add_label(text); });
    options.repeatable();
    options.yield_abbreviations();
    hosts_.declare_hosts(options);
    reading_.declare_for_any_file(options, "-C,--comms", "--cpu");
    options.flag("-v,--verbose", "list the recordings, and show and match whole paths", verbose_);
    options.yield_abbreviations();
    declare_modules(options);
    declare_json(options, as_json_);
  }

  bool prints_json() const override { return as_json_; }

  int run(const Arguments& operands, Context& context) override {
    const std::vector<Arguments> paths = paths_of(operands, context);
    check(paths);
    if (context.kvm && context.kvm->names_file &&
        std::ranges::count(std::views::join(paths), context.default_file) == 0) {
      context.messages.note("'{}' is ignored, since diff takes its files as operands",
                            context.default_file);
    }
    reading_.input = paths.front().front();
    if (layout_.quiet) context.show_progress = nullptr;
    reading_.complete(context);
    dump_.prepare(reading_, context);
    reading_.resolver.stacks = analysis::has(layout_.keys, analysis::dimensions::kParent);

    const std::vector<ChosenInputs> sides = choose_inputs(paths, context.messages);
    std::vector<analysis::ComparedProfile> profiles;
    for (size_t side = 0; side < sides.size(); ++side) {
      const ChosenInputs& inputs = sides[side];
      ReadingOptions reading = reading_of(side, inputs.name());
      // The first of `kvm diff`'s own two files has nothing but the host's samples.
      reading.filter.host |= side == 0 && operands.empty() && sides_by_options() <= 1;
      profiles.push_back(read_side(inputs, reading, label_of(side, inputs.name()), context));
      if (as_json_ || verbose_ || paths.size() > 2 || sides_by_options() > 1)
        layout_.legend.push_back(profiles.back().label);
    }
    ksyms::note_unused(ksyms::unused_by_all(unused_files_), context.diagnostics);
    if (compares_blocks()) return print_blocks(profiles, context);

    layout_.colored = context.colored;
    layout_.computation = settings_.computation;
    layout_.shown_keys = output::varying_keys(layout_.keys, reading_.filter);
    const std::vector<analysis::Difference> differences =
        analysis::compare_profiles(profiles, settings_, context.diagnostics);
    as_json_ ? output::print_differences_as_json(differences, row_values_, layout_, context.out)
             : output::print_differences(differences, layout_, context.out);
    return 0;
  }

 private:
  bool compares_blocks() const {
    return settings_.computation.kind == analysis::Computation::Kind::Cycles;
  }

  int print_blocks(const std::vector<analysis::ComparedProfile>& profiles, Context& context) const {
    const auto partners =
        analysis::pair_event_names(profiles[0].event_names(), profiles[1].event_names());
    for (size_t event = 0; event < partners.size(); ++event) {
      const analysis::NamedTable& baseline = profiles[0].tables[event];
      if (blocks_[0][event].branches == 0) continue;
      if (!partners[event]) {
        context.diagnostics.count(analysis::kEventMissing, profiles[1].label, baseline.event);
        continue;
      }
      output::print_block_changes(baseline, blocks_[0][event], blocks_[1][*partners[event]],
                                  layout_.quiet, context.out);
    }
    return 0;
  }

  void declare_layout(Options& options) {
    options.words("-s,--sort", "KEYS", "what rows match by: {} (default: dso,symbol)",
                  analysis::diff_key_names(), [this](auto text) {
                    layout_.keys = analysis::parse_diff_keys(text, layout_.keys);
                  });
    options.combines([](std::string_view text) {
      return std::vector<Assignment>{{.text = std::string(text), .adds = text.starts_with('+')}};
    });
    options.flag("-p,--period", "add columns of periods", layout_.periods);
    options.flag("-F,--formula", "show how each figure was computed", layout_.formulas);
    options.flag("-q,--quiet", "print only the rows", layout_.quiet);
    options.value("-t,--field-separator", "TEXT", "put this between the columns",
                  parse_into(layout_.separator, separator_value));
  }

  size_t sides_by_options() const { return std::max(vms_.size(), labels_.size()); }

  // By side.
  std::vector<Arguments> paths_of(const Arguments& operands, const Context& context) const {
    if (operands.size() > 1) return sides_of(operands);
    if (sides_by_options() > 1) {
      const std::string& path = operands.empty() ? context.default_file : operands.front();
      return sides_of(Arguments(sides_by_options(), path));
    }
    if (std::error_code none; !operands.empty() &&
                              std::filesystem::is_directory(operands.front(), none) &&
                              !std::filesystem::exists("perf.data.old", none)) {
      fail("{} is one side; name a second, or divide it with two --label options",
           printable(operands.front()));
    }
    if (!operands.empty()) return sides_of({"perf.data.old", operands.front()});
    if (context.kvm && context.kvm->guest) return sides_of({"perf.data.host", "perf.data.guest"});
    return sides_of({"perf.data.old", "perf.data"});
  }

  void check(const std::vector<Arguments>& paths) const {
    if (as_json_) {
      refuse_beside_json({{"-D", dump_.wanted},
                          {"-t", !layout_.separator.empty()},
                          {"-c cycles", compares_blocks()}});
    }
    check_count("--vm options", vms_.size(), paths.size());
    check_count("--label options", labels_.size(), paths.size());
    check_count("spans in --time", times_.size(), paths.size());
    if (settings_.leading_side >= paths.size()) {
      fail_usage("-o: '{}' is not the number of a file, from 0 to {}", settings_.leading_side,
                 paths.size() - 1);
    }
    const analysis::SortKeys functions = {analysis::dimensions::kDso,
                                          analysis::dimensions::kSymbol};
    if (compares_blocks() && (paths.size() != 2 || layout_.keys != functions ||
                              !layout_.separator.empty() || layout_.periods || layout_.formulas))
      fail_usage("-c cycles compares two files by dso,symbol, and takes none of -t, -p and -F");
    if (std::ranges::count(std::views::join(paths), "-") > 1)
      fail_usage("standard input can be read only once");
  }

  // For all sides first, so that a refusal comes before any work or output.
  std::vector<ChosenInputs> choose_inputs(const std::vector<Arguments>& paths,
                                          Messages& messages) const {
    std::vector<ChosenInputs> sides;
    sides.reserve(paths.size());
    for (size_t side = 0; side < paths.size(); ++side) {
      InputConditions conditions = value_for(side, labels_);
      conditions.hosts = hosts_.hosts;
      const ChosenInputs& inputs = sides.emplace_back(paths[side], conditions, messages);
      inputs.refuse_if(dump_.wanted, "-D");
      inputs.refuse_if(compares_blocks(), "-c cycles");
    }
    return sides;
  }

  std::string label_of(size_t side, const std::string& path) const {
    std::string label = path;
    if (vms_.size() > 1) label += fmt::format(" (VM {})", listed(vms_[side]));
    if (labels_.size() > 1) label += fmt::format(" ({})", labels_[side].text());
    return label;
  }

  ReadingOptions reading_of(size_t side, const std::string& path) const {
    ReadingOptions reading = reading_;
    reading.input = path;
    reading.filter.vms = value_for(side, vms_);
    reading.filter.times = value_for(side, times_);
    ksyms::KernelFiles& files = reading.resolver.kernel_files;
    files.vms_of_interest = reading.filter.vms;
    files.offered_to_several = true;
    return reading;
  }

  analysis::ComparedProfile read_side(const ChosenInputs& inputs, const ReadingOptions& reading,
                                      const std::string& label, Context& context) {
    Diagnostics diagnostics(context.diagnostics, label);
    InputSamples samples(inputs, reading, {.keys = layout_.keys}, diagnostics, context.messages);
    resolve::SymbolStore& store = samples.store();
    output::RawDump dump(store, output::RawDump::Wording::Report, dump_.keeps_file_order,
                         context.out);
    if (dump_.wanted) samples.resolver().set_onlooker(dump);
    analysis::Filter filter(reading.filter, store);
    analysis::Profile profile({.keys = layout_.keys}, filter, store.metadata().events.size());
    std::optional<analysis::BlockCycles> blocks;
    if (compares_blocks()) blocks.emplace(filter);
    read_vms(samples, reading, profile, blocks, diagnostics);
    if (blocks) blocks_.push_back(blocks->tables());
    unused_files_.push_back(samples.unused_guest_files());

    analysis::ComparedProfile side{label, name_tables(profile, filter, store)};
    if (std::ranges::all_of(side.tables, [](const auto& table) { return table.periods.empty(); })) {
      context.messages.note("{}: there are no samples to compare", label);
    }
    if (blocks) {
      blocks->note_gaps(diagnostics);
    } else if (analysis::has(layout_.keys, analysis::dimensions::kSymbol)) {
      profile.name_coverage().note_unnamed(store, diagnostics);
    }
    return side;
  }

  std::vector<analysis::NamedTable> name_tables(const analysis::Profile& profile,
                                                analysis::Filter& filter,
                                                resolve::SymbolStore& store) {
    std::vector<analysis::NamedTable> tables;
    for (const perfdata::Event& event : store.metadata().events)
      tables.push_back({.event = event.name});
    const analysis::HistogramSettings settings{
        .keys = layout_.keys,
        .relative = relative_,
        .verbose = verbose_,
        .grouping = analysis::HistogramSettings::Grouping::None,
        .call_graph = {.layout = analysis::CallGraphSettings::Layout::None}};
    for (const analysis::Table& table : analysis::build_tables(profile, settings, filter, store)) {
      tables[table.events.front()] =
          analysis::name_rows(table, layout_.keys, store, as_json_ ? &row_values_ : nullptr);
    }
    return tables;
  }

  ReadingOptions reading_;
  DumpOptions dump_;
  analysis::DifferenceSettings settings_;
  output::DifferenceLayout layout_{
      .keys = {analysis::dimensions::kDso, analysis::dimensions::kSymbol}};
  bool relative_ = false;
  bool verbose_ = false;
  bool as_json_ = false;
  analysis::RowValues row_values_;  // only for --json
  std::vector<VmSelectors> vms_;
  std::vector<InputConditions> labels_;
  InputConditions hosts_;
  std::vector<analysis::TimeRanges> times_;
  std::vector<ksyms::UnusedGuestFiles> unused_files_;      // by side
  std::vector<std::vector<analysis::BlockTable>> blocks_;  // by side and event
};

}  // namespace

const CommandInfo kDiffCommand = {
    .name = "diff",
    .operands = {"[BASELINE] [FILE...]", Completion::File},
    .summary = "Compare recordings, or guests, function by function",
    .examples =
        "kvmprof diff\n"
        "kvmprof diff -c ratio before.data after.data\n"
        "kvmprof diff monday/*.data vs tuesday/*.data\n"
        "kvmprof diff --label role=stable --label role=canary recordings/\n"
        "kvmprof diff --vm web1 --vm web2 perf.data",
    .paged = true,
    .colored = true,
    .guest_options = GuestOptions::Offered::KernelsAndRoots,
    .make = make_command<DiffCommand>,
};

}  // namespace kvmprof::cli
