#include <algorithm>
#include <map>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/report/annotation_printer.h"
#include "kvmprof/output/report/report_plan.h"
#include "kvmprof/tui/terminal/dialogs.h"
#include "kvmprof/tui/views/annotation_view.h"

#include "commands.h"
#include "options/common_options.h"
#include "options/reading/annotation_options.h"
#include "options/reading/reading_options.h"
#include "options/reading/stream_options.h"

namespace kvmprof::cli {
namespace {

using Figure = output::AnnotationLayout::Figure;

class AnnotateCommand : public Command {
 public:
  void declare(Options& options) override {
    reading_.declare(options);
    dump_.declare(options);
    options.value("-s,--symbol", "SYMBOL", "the function to show (default: all that have samples)",
                  symbol_);
    options.flag("--stdio", "print text, even on a terminal",
                 [this](bool on) { browses_ = on ? std::optional(false) : std::nullopt; });
    options.flag("--stdio2", "print text with labels and arrows for jumps", layout_.compact);
    options.yield_abbreviations();
    options.flag("--tui", "open the terminal interface (default on a terminal)", browses_);
    options.yield_abbreviations();
    options.flag("-n,--show-nr-samples", "show sample counts instead of percentages",
                 [this](bool on) { layout_.figure = on ? Figure::Samples : Figure::Percent; });
    options.flag("--show-total-period", "show periods instead of percentages",
                 [this](bool on) { layout_.figure = on ? Figure::Period : Figure::Percent; });
    declare_annotation(options, settings_, true);
    options.flag("-l,--print-line", "add up the samples of each source line", layout_.line_summary);
    options.value("--percent-limit", "PERCENT", "leave out functions below this share",
                  parse_into(percent_limit_, percent_value));
    options.flag("-P,--full-paths", "show files with their folders", layout_.full_paths);
    options.yield_abbreviations();
    options.flag("--group", "show the events of a group side by side, or all if there is none",
                 groups_);
    options.yield_abbreviations();
    options.flag("-v,--verbose", "first list the sampled addresses", layout_.hit_counts);
    options.yield_abbreviations();
    options.flag("-q,--quiet", "print no notes", quiet_);
    options.yield_abbreviations();
    options.inert("--skip-missing", "a function without code is always skipped, with a note");
    options.yield_abbreviations();
    declare_modules(options);
  }

  // Options that shape the text ask for text.
  bool takes_screen() const override {
    const bool shapes_text = layout_.figure != Figure::Percent || layout_.line_summary ||
                             layout_.compact || layout_.hit_counts || groups_ || dump_.wanted;
    if (shapes_text && browses_ == true)
      fail_usage("--tui excludes -D, -n, -l, -v, --show-total-period, --group and --stdio2");
    return !shapes_text && opens_screen(browses_);
  }

  bool is_quiet() const override { return quiet_; }

  int run(const Arguments& operands, Context& context) override {
    if (operands.size() + (symbol_.empty() ? 0 : 1) > 1) fail_usage("name only one symbol");
    if (!operands.empty()) symbol_ = operands.front();
    reading_.complete(context);
    reading_.resolver.stacks = false;
    reading_.resolver.naming.full_source_paths |= layout_.full_paths;
    check_annotation(settings_);
    layout_.colored = context.colored;
    layout_.source = settings_.source;
    settings_.source |= layout_.line_summary;
    settings_.symfs = reading_.resolver.paths.symfs;
    dump_.prepare(reading_, context);
    resolve::SampleResolver resolver = reading_.open(context.diagnostics);
    if (dump_.wanted) {
      dump_.print_with_counts(resolver, context.out);
      return 0;
    }
    resolve::SymbolStore& store = resolver.store();
    analysis::Filter filter(reading_.filter, store);
    analysis::Profile profile({}, filter, store.metadata().events.size());
    resolver.run(profile);

    analysis::Annotator annotator(store, settings_);
    if (takes_screen()) {
      browse(profile, annotator, store, context.presentation.wants_color());
    } else {
      const auto grouping = output::TableChoices{.group = groups_}.grouping(store.metadata());
      for (const std::vector<size_t>& events : analysis::event_groups(store.metadata(), grouping))
        print_events(events, profile, annotator, store, context.out);
    }
    context.out.flush();
    filter.note_unknown_vms(context.diagnostics);
    if (symbol_.empty() || !printed_)
      profile.name_coverage().note_unnamed(store, context.diagnostics);
    tell_what_is_missing(context.messages);
    return 0;
  }

 private:
  struct Unshown {
    std::string hottest;
    size_t functions = 0;
    uint64_t samples = 0;
  };

  std::vector<analysis::SampledFunction> wanted_functions(const analysis::Profile& profile,
                                                          size_t event,
                                                          resolve::SymbolStore& store) const {
    std::vector<analysis::SampledFunction> functions = sampled_functions(profile, event, store);
    std::erase_if(functions, [&](const analysis::SampledFunction& sampled) {
      const std::string_view mangled = store.symbolizer().function(sampled.function).symbol;
      return percent(sampled.total.period, profile.total(event).period) < percent_limit_ ||
             mangled.empty() ||
             (!symbol_.empty() && !sampled.is_called(symbol_, store.symbolizer()));
    });
    return functions;
  }

  void browse(const analysis::Profile& profile, analysis::Annotator& annotator,
              resolve::SymbolStore& store, bool colored) {
    resolve::Symbolizer& symbolizer = store.symbolizer();
    std::vector<analysis::SampledFunction> functions;
    std::vector<std::string> labels;
    for (size_t event = 0; event < store.metadata().events.size(); ++event) {
      for (const analysis::SampledFunction& sampled : wanted_functions(profile, event, store)) {
        const double share = percent(sampled.total.period, profile.total(event).period);
        functions.push_back(sampled);
        labels.push_back(fmt::format("{:6.2f}%  {}  {}", share, store.metadata().events[event].name,
                                     symbolizer.name(sampled.function)));
      }
    }
    if (functions.empty()) return;
    printed_ = true;
    tui::Terminal terminal(colored);
    const auto show = [&](size_t index) {
      tui::show_annotation(terminal, annotator.annotate(functions[index]), symbolizer);
    };
    if (functions.size() == 1) return show(0);
    std::optional<size_t> choice = 0;
    while ((choice = tui::choose_from_menu(terminal, "Annotate", labels, *choice))) show(*choice);
  }

  // The functions come in the leader's order, and then those that only other events have.
  void print_events(const std::vector<size_t>& events, const analysis::Profile& profile,
                    analysis::Annotator& annotator, resolve::SymbolStore& store, Output& out) {
    using Functions = std::vector<analysis::SampledFunction>;
    Functions wanted = wanted_functions(profile, events.front(), store);
    std::vector<Functions> by_member;
    for (size_t member = 0; events.size() > 1 && member < events.size(); ++member) {
      by_member.push_back(sampled_functions(profile, events[member], store));
      for (analysis::SampledFunction& more : wanted_functions(profile, events[member], store)) {
        if (!find_code(wanted, more)) wanted.push_back(std::move(more));
      }
    }
    for (const analysis::SampledFunction& sampled : wanted) {
      const analysis::SampledFunction unsampled{
          .function = sampled.function, .dso = sampled.dso, .dso_offset = sampled.dso_offset};
      std::vector<output::AnnotatedEvent> columns;
      for (size_t member = 0; member < events.size(); ++member) {
        const auto* const own =
            by_member.empty() ? &sampled : find_code(by_member[member], sampled);
        columns.push_back({events[member], annotator.annotate(own ? *own : unsampled)});
      }
      print_function(columns, store, out);
    }
  }

  static const analysis::SampledFunction* find_code(
      const std::vector<analysis::SampledFunction>& functions,
      const analysis::SampledFunction& wanted) {
    const auto found = std::ranges::find_if(functions, [&](const analysis::SampledFunction& each) {
      return each.is_same_code(wanted);
    });
    return found == functions.end() ? nullptr : &*found;
  }

  void print_function(const std::vector<output::AnnotatedEvent>& columns,
                      resolve::SymbolStore& store, Output& out) {
    const analysis::Annotation& first = columns.front().annotation;
    const auto is_listed = [&](const output::AnnotatedEvent& column) {
      return !first.lines.empty() && column.annotation.lines.size() == first.lines.size();
    };
    if (std::ranges::all_of(columns, is_listed)) {
      output::print_annotation(columns, layout_, store, out);
      printed_ = true;
      return;
    }
    resolve::Symbolizer& symbolizer = store.symbolizer();
    Unshown& unshown = unshown_[fmt::format("{}: {}", *symbolizer.function(first.function).dso,
                                            first.why_no_code)];
    if (unshown.functions++ == 0) unshown.hottest = symbolizer.name(first.function);
    for (const output::AnnotatedEvent& column : columns)
      unshown.samples += column.annotation.total.samples;
  }

  // Fails when nothing was shown.
  void tell_what_is_missing(Messages& messages) const {
    size_t left = unshown_.size();
    for (const auto& [where_and_why, unshown] : unshown_) {
      const std::string others =
          unshown.functions > 1
              ? fmt::format(" and {}", count_of(unshown.functions - 1, "more function"))
              : "";
      const std::string message =
          fmt::format("no code for {}{} ({}) in {}", unshown.hottest, others,
                      count_of(unshown.samples, "sample"), where_and_why);
      if (--left == 0 && !printed_) throw Error(message);
      messages.note("{}", message);
    }
    if (printed_) return;
    fail("{} has no samples in {}{}; `kvmprof report` lists the functions that have some",
         reading_.input, symbol_.empty() ? "any named function" : printable(symbol_),
         percent_limit_ > 0 ? " that reach --percent-limit" : "");
  }

  ReadingOptions reading_;
  DumpOptions dump_;
  std::string symbol_;
  output::AnnotationLayout layout_;
  analysis::AnnotationSettings settings_;
  double percent_limit_ = 0;
  std::optional<bool> browses_;
  bool groups_ = false;
  bool quiet_ = false;
  bool printed_ = false;
  std::map<std::string, Unshown> unshown_;  // by file and reason
};

}  // namespace

const CommandInfo kAnnotateCommand = {
    .name = "annotate",
    .operands = "[SYMBOL]",
    .summary = "Show a function's instructions and source lines, with their share of its samples",
    .examples =
        "kvmprof annotate --percent-limit 5\n"
        "kvmprof annotate -l -M intel main\n"
        "kvmprof annotate --vm web1 --guestvmlinux vmlinux memset_erms",
    .paged = true,
    .colored = true,
    .guest_options = GuestOptions::Offered::KernelsAndRoots,
    .make = make_command<AnnotateCommand>,
};

}  // namespace kvmprof::cli
