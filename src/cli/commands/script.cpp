#include <unistd.h>

#include "kvmprof/output/header/header_printer.h"
#include "kvmprof/output/script/script_printer.h"

#include "commands.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

// A list may be for one kind of event, as in "sw:comm", and may only add and drop, as in "+pid".
std::vector<Assignment> assignments_of_fields(std::string_view text) {
  const size_t colon = text.find(':');
  const size_t list = colon == std::string_view::npos ? 0 : colon + 1;
  return {{.text = std::string(text),
           .aspect = std::string(text.substr(0, list)),
           .adds = text.find_first_of("+-", list) == list}};
}

class ScriptCommand : public Command {
 public:
  void declare(Options& options) override {
    reading_.declare(options);
    options.words("-F,--fields", "LIST", "what to print, or with + and - what to add and drop: {}",
                  output::FieldChoice::names(),
                  [this](std::string_view text) { settings_.fields.parse(text); });
    options.combines(assignments_of_fields);
    options.flag("-G,--hide-call-graph", "print one line for each sample",
                 [this](bool hide) { settings_.stacks = !hide; });
    options.flag("--ns", "print times to the nanosecond", settings_.nanoseconds);
    options.flag("--show-task-events", "also print forks, exits and new names",
                 settings_.task_events);
    options.flag("--show-mmap-events", "also print mappings", settings_.mmap_events);
    options.flag("--show-switch-events", "also print context switches", settings_.switch_events);
    options.flag("--show-lost-events", "also print where records were lost", settings_.lost_events);
    options.flag("--header", "print the recording's header first", header_);
    options.flag("--header-only", "print nothing but the header", header_only_);
    options.flag("-I,--show-info", "add the topologies to the header", full_header_);
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    reading_.complete(context);
    reading_.resolver.stacks = settings_.stacks;
    if (!settings_.fields.asks_for(output::Field::Owner) &&
        !settings_.fields.asks_for(output::Field::Side)) {
      reading_.show_no_owners();
    }
    if (isatty(context.out.fd())) reading_.resolver.on_progress = nullptr;  // the samples show it
    resolve::SampleResolver resolver = reading_.open(context.diagnostics);
    resolve::SymbolStore& store = resolver.store();
    if (header_ || header_only_) output::print_header(store.metadata(), context.out, full_header_);
    if (header_only_) return 0;

    analysis::Filter filter(reading_.filter, store);
    analysis::NameCoverage printed;
    resolver.run(*output::make_script_printer(store, filter, settings_, context.out, printed,
                                              [&] { context.out.flush_if_full(); }));
    context.out.flush();
    filter.note_unknown_vms(context.diagnostics);
    if (settings_.shows_symbols(store.metadata())) printed.note_unnamed(store, context.diagnostics);
    return 0;
  }

 private:
  ReadingOptions reading_;
  output::ScriptSettings settings_;
  bool header_ = false;
  bool header_only_ = false;
  bool full_header_ = false;
};

}  // namespace

const CommandInfo kScriptCommand = {
    .name = "script",
    .summary = "Print every sample of a recording",
    .examples =
        "kvmprof script\n"
        "kvmprof script -F +vm,+vcpu --guestkallsyms kallsyms\n"
        "kvmprof script -S ffffffff81a2c040 --addr-range 16",
    .paged = true,
    .guest_options = GuestOptions::Offered::KernelsAndRoots,
    .make = make_command<ScriptCommand>,
};

}  // namespace kvmprof::cli
