#include <unistd.h>

#include <algorithm>

#include "kvmprof/output/dump/raw_dump.h"
#include "kvmprof/output/header/header_printer.h"
#include "kvmprof/output/script/event_files.h"
#include "kvmprof/output/script/script_printer.h"

#include "commands.h"
#include "messages.h"
#include "options/reading/reading_options.h"
#include "options/reading/stream_options.h"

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

// perf's own off-CPU program writes samples of its own kind.
bool has_program_output(const perfdata::Event& event) {
  return output::is_bpf_output(event) && event.name.starts_with("bpf-output");
}

class ScriptCommand : public Command {
 public:
  void declare(Options& options) override {
    reading_.trace.default_letters = "cxwpe";
    reading_.declare(options);
    options.words("-F,--fields", "LIST", "what to print, or with + and - what to add and drop: {}",
                  output::FieldChoice::names(),
                  [this](std::string_view text) { settings_.fields.parse(text); });
    options.combines(assignments_of_fields);
    options.flag("-G,--hide-call-graph", "print one line for each sample",
                 [this](bool hide) { settings_.stacks = !hide; });
    options.value("--max-blocks", "N", "for brstackinsn, only the last N blocks of each sample",
                  integer_into(settings_.max_blocks, 0, UINT32_MAX));
    options.yield_abbreviations();
    declare_stitching(options, reading_.resolver);
    options.flag("--ns", "print times to the nanosecond", settings_.nanoseconds);
    options.flag("--show-task-events", "also print forks, exits and new names",
                 settings_.task_events);
    options.flag("--show-mmap-events", "also print mappings", settings_.mmap_events);
    options.flag("--show-cgroup-events", "also print cgroups' ids and paths",
                 settings_.cgroup_events);
    options.yield_abbreviations();
    options.flag("--show-namespace-events", "also print threads' namespaces",
                 settings_.namespace_events);
    options.yield_abbreviations();
    options.flag("--show-switch-events", "also print context switches", settings_.switch_events);
    options.flag("--show-lost-events", "also print where records were lost", settings_.lost_events);
    options.flag("--header", "print the recording's header first", header_);
    options.flag("--header-only", "print nothing but the header", header_only_);
    options.flag("-I,--show-info", "add the topologies to the header", full_header_);
    declare_lines(options);
    declare_records(options);
    declare_event_switch(options, reading_.resolver.event_switch);
    trace_views_.declare(options, reading_.resolver.trace, settings_);
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    reading_.complete(context);
    trace_views_.complete(settings_);
    reading_.resolver.stacks = settings_.stacks;
    if (!settings_.fields.asks_for(output::Field::Owner) &&
        !settings_.fields.asks_for(output::Field::Side)) {
      reading_.show_no_owners();
    }
    if (isatty(context.out.fd())) reading_.resolver.on_progress = nullptr;  // the samples show it
    complete_settings(context);
    resolve::SampleResolver resolver = reading_.open(context.diagnostics);
    resolve::SymbolStore& store = resolver.store();
    if (header_ || header_only_) output::print_header(store.metadata(), context.out, full_header_);
    if (header_only_) return 0;

    if (const ChoiceNames more = settings_.fields.withheld(store.metadata()); !more.empty())
      context.messages.note("the samples have more fields: add them with -F +{}", join(more, ",+"));
    analysis::Filter filter(reading_.filter, store);
    output::RawDump dump(store, output::RawDump::Wording::Script, dump_.keeps_file_order,
                         context.out);
    if (dump_.wanted) resolver.set_onlooker(dump);
    if (checks_order_) {
      check_order(resolver, filter, context);
    } else if (files_per_event_) {
      print_into_files(resolver, filter, context);
    } else {
      print(resolver, filter, context);
    }
    return 0;
  }

 private:
  void declare_lines(Options& options) {
    const auto flag = [&](std::string_view names, std::string_view help, bool& target) {
      options.flag(names, help, target);
      options.yield_abbreviations();
    };
    flag("--reltime", "count times from the first line's", from_first_line_);
    flag("--deltatime", "count each time from the previous line's", from_previous_line_);
    flag("-L,--Latency", "print commands and CPUs in narrow columns", settings_.narrow_start);
    flag("--show-kernel-path", "print the files of the host's modules, and that of -k",
         settings_.kernel_paths);
    flag("--per-event-dump", "write each event's samples to INPUT.EVENT.dump", files_per_event_);
    flag("-v,--verbose", "write each sample out at once", is_unbuffered_);
    options.value("--stop-bt", "LIST", "end a stack at the first of these symbols",
                  names_into(settings_.stop_symbols));
    options.repeatable();
    options.yield_abbreviations();
    options.inert("-a,--all-cpus", "all that was recorded is printed");
    options.yield_abbreviations();
  }

  void declare_records(Options& options) {
    const auto flag = [&](std::string_view names, std::string_view help, bool& target) {
      options.flag(names, help, target);
      options.yield_abbreviations();
    };
    flag("--show-round-events", "also print the end of each round, and keep the order of the file",
         settings_.round_events);
    flag("--show-bpf-events", "also print BPF programs as they come and go", settings_.bpf_events);
    flag("--show-text-poke-events", "also print the kernel's changes to its code",
         settings_.text_poke_events);
    flag("--debug-mode", "print no samples, but tell of those that are out of order",
         checks_order_);
    dump_.declare(options);
    flag("--dump-unsorted-raw-trace", "as -D, in the order of the file", dump_.keeps_file_order);
  }

  void complete_settings(const Context& context) {
    if (from_first_line_ && from_previous_line_) fail_usage("choose --reltime or --deltatime");
    if (from_first_line_) settings_.time_origin = output::TimeOrigin::FirstLine;
    if (from_previous_line_) settings_.time_origin = output::TimeOrigin::PreviousLine;
    settings_.vmlinux = reading_.host_kernel.vmlinux;
    settings_.symfs = reading_.resolver.paths.symfs;
    if (files_per_event_ && (dump_.wanted || dump_.keeps_file_order))
      fail_usage("-D prints to standard output, and so does not go with --per-event-dump");
    reading_.resolver.event_switch.heeds_focus = true;
    reading_.records.keeps_file_order = settings_.round_events;
    if (settings_.round_events || settings_.bpf_events || settings_.text_poke_events) {
      reading_.records.wants_verbatim = [this](perfdata::RecordType type) {
        return settings_.shows_verbatim(type);
      };
    }
    dump_.wanted |= dump_.keeps_file_order;
    dump_.prepare(reading_, context);
  }

  void print(resolve::SampleResolver& resolver, analysis::Filter& filter, Context& context) const {
    resolve::SymbolStore& store = resolver.store();
    analysis::NameCoverage printed;
    resolver.run(*output::make_script_printer(store, filter, settings_, context.out, printed, [&] {
      is_unbuffered_ || files_per_event_ ? context.out.flush() : context.out.flush_if_full();
    }));
    context.out.flush();
    filter.note_unknown_vms(context.diagnostics);
    if (settings_.shows_symbols(store.metadata())) printed.note_unnamed(store, context.diagnostics);
    if (!settings_.fields.asks_for(output::Field::BpfOutput) &&
        std::ranges::any_of(store.metadata().events, has_program_output)) {
      context.messages.note("-F +bpf-output prints what the BPF programs wrote");
    }
  }

  void print_into_files(resolve::SampleResolver& resolver, analysis::Filter& filter,
                        Context& context) {
    std::string_view prefix = reading_.input;
    while (consume_suffix(prefix, "/")) continue;
    output::EventFiles files(reading_.can_be_read_again() ? std::string(prefix) : "perf.data",
                             resolver.metadata());
    settings_.after_sample = [&](size_t event, TextBuffer& text) {
      files.add_sample(event, text.text());
      text.clear();
    };
    context.out.flush();
    print(resolver, filter, context);
    for (const auto& [path, bytes, samples] : files.commit()) {
      context.messages.note("wrote {} ({}, {})", printable(path), count_of(samples, "sample"),
                            human_size(bytes));
    }
  }

  static void check_order(resolve::SampleResolver& resolver, const analysis::Filter& filter,
                          Context& context) {
    uint64_t previous = 0;
    uint64_t misordered = 0;
    resolve::SampleVisitor checker([&](const resolve::ResolvedSample& sample) {
      if (!filter.in_scope(sample.fields)) return;
      const uint64_t time = sample.fields.time;
      if (time < previous) {
        context.messages.note("samples misordered, previous: {} this: {}", previous, time);
        ++misordered;
      }
      previous = time;
    });
    resolver.run(checker);
    context.messages.note("Misordered timestamps: {}", misordered);
  }

  ReadingOptions reading_;
  TraceViewOptions trace_views_;
  output::ScriptSettings settings_;
  bool header_ = false;
  bool header_only_ = false;
  bool full_header_ = false;
  DumpOptions dump_;
  bool from_first_line_ = false;
  bool from_previous_line_ = false;
  bool files_per_event_ = false;
  bool is_unbuffered_ = false;
  bool checks_order_ = false;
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
