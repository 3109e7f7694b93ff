#include <map>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/report/annotation_printer.h"
#include "kvmprof/tui/terminal/dialogs.h"
#include "kvmprof/tui/views/annotation_view.h"

#include "commands.h"
#include "options/reading/reading_options.h"
#include "options/reading/stream_options.h"

namespace kvmprof::cli {
namespace {

using Figure = output::AnnotationLayout::Figure;

constexpr auto kSyntaxes = std::to_array<Choice<symbols::AssemblySyntax>>(
    {{"att", symbols::AssemblySyntax::Att}, {"intel", symbols::AssemblySyntax::Intel}});

class AnnotateCommand : public Command {
 public:
  void declare(Options& options) override {
    reading_.declare(options);
    dump_.declare(options);
    options.value("-s,--symbol", "SYMBOL", "the function to show (default: all that have samples)",
                  symbol_);
    options.flag("--stdio", "print text, even on a terminal", stdio_);
    options.flag("-n,--show-nr-samples", "show sample counts instead of percentages",
                 [this](bool on) { layout_.figure = on ? Figure::Samples : Figure::Percent; });
    options.flag("--show-total-period", "show periods instead of percentages",
                 [this](bool on) { layout_.figure = on ? Figure::Period : Figure::Percent; });
    options.flag("--source", "show source lines among the instructions (the default)",
                 layout_.source);
    options.flag("-l,--print-line", "add up the samples of each source line", layout_.line_summary);
    options.choice("-M,--disassembler-style", "STYLE", "the syntax: {} (default: att)", kSyntaxes,
                   syntax_);
    options.value("--percent-limit", "PERCENT", "leave out functions below this share",
                  parse_into(percent_limit_, percent_value));
  }

  // Options that shape the text ask for text.
  bool takes_screen() const override {
    return !stdio_ && !dump_.wanted && layout_.figure == Figure::Percent && !layout_.line_summary &&
           tui::Terminal::is_available();
  }

  int run(const Arguments& operands, Context& context) override {
    if (operands.size() + (symbol_.empty() ? 0 : 1) > 1) fail_usage("name only one symbol");
    if (!operands.empty()) symbol_ = operands.front();
    reading_.complete(context);
    reading_.resolver.stacks = false;
    layout_.colored = context.colored;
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

    analysis::Annotator annotator(store, {.syntax = syntax_,
                                          .source = layout_.source || layout_.line_summary,
                                          .symfs = reading_.resolver.paths.symfs});
    if (takes_screen()) {
      browse(profile, annotator, store, context.presentation.wants_color());
    } else {
      for (size_t event = 0; event < store.metadata().events.size(); ++event) {
        print_event(event, profile, annotator, store, context.out);
      }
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
             (!symbol_.empty() && symbol_ != mangled &&
              symbol_ != store.symbolizer().name(sampled.function));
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

  void print_event(size_t event, const analysis::Profile& profile, analysis::Annotator& annotator,
                   resolve::SymbolStore& store, Output& out) {
    resolve::Symbolizer& symbolizer = store.symbolizer();
    for (const analysis::SampledFunction& sampled : wanted_functions(profile, event, store)) {
      const analysis::Annotation annotation = annotator.annotate(sampled);
      if (!annotation.lines.empty()) {
        output::print_annotation(annotation, event, layout_, store, out);
        printed_ = true;
        continue;
      }
      Unshown& unshown = unshown_[fmt::format("{}: {}", *symbolizer.function(sampled.function).dso,
                                              annotation.why_no_code)];
      if (unshown.functions++ == 0) unshown.hottest = symbolizer.name(sampled.function);
      unshown.samples += sampled.total.samples;
    }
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
  symbols::AssemblySyntax syntax_ = symbols::AssemblySyntax::Att;
  double percent_limit_ = 0;
  bool stdio_ = false;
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
