#include "kvmprof/analysis/samples/stack_lender.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/output/archive/bundle.h"
#include "kvmprof/output/header/header_printer.h"
#include "kvmprof/output/json/json_reports.h"
#include "kvmprof/output/report/block_printer.h"
#include "kvmprof/output/report/report_printer.h"
#include "kvmprof/output/report/task_tree.h"
#include "kvmprof/output/report/thread_counts.h"
#include "kvmprof/tui/browser/browser.h"
#include "kvmprof/tui/terminal/dialogs.h"

#include "commands.h"
#include "options/common_options.h"
#include "options/reading/annotation_options.h"
#include "options/reading/input_samples.h"
#include "options/reading/stream_options.h"
#include "options/reading/table_options.h"

namespace kvmprof::cli {
namespace {

constexpr auto kThreadLayouts = std::to_array<Choice<output::ThreadCounts::Layout>>(
    {{"normal", output::ThreadCounts::Layout::RowPerThread},
     {"raw", output::ThreadCounts::Layout::RowPerCount}});

class RecordedTables : public tui::TableSource {
 public:
  RecordedTables(resolve::SampleStream& samples, const analysis::FilterSettings& filter,
                 const analysis::ProfileSettings& settings, bool lends_stacks)
      : store_(samples.store()),
        filter_(filter, store_),
        profile_(settings, filter_, store_.metadata().events.size()) {
    analysis::StackLender lender(store_.metadata());
    resolve::SampleVisitor borrower(
        [&](const resolve::ResolvedSample& sample) {
          profile_.on_sample(lender.with_stack(sample));
        },
        profile_.focus());
    lends_stacks ? samples.run(borrower) : samples.run(profile_);
  }

  resolve::SymbolStore& store() override { return store_; }
  analysis::Filter& filter() override { return filter_; }
  const analysis::Profile& profile() override { return profile_; }

 private:
  resolve::SymbolStore& store_;
  analysis::Filter filter_;
  analysis::Profile profile_;
};

class ReportCommand : public Command {
 public:
  void declare(Options& options) override {
    reading_.declare(options);
    conditions_.declare_labels(options);
    conditions_.declare_hosts(options);
    options.flag("--stdio", "print text, even on a terminal", [this](bool on) { browses_ = !on; });
    options.flag("--tui", "open the terminal interface (default on a terminal)", browses_);
    declare_json(options, as_json_);
    table_.declare_columns(options);
    table_.declare_call_graphs(options);
    table_.declare_details(options);
    options.flag("-U,--hide-unresolved", "leave out code that has no name",
                 reading_.filter.hide_unnamed);
    options.value("--symbol-filter", "TEXT", "only symbols that contain this",
                  reading_.filter.symbol_part);
    options.yield_abbreviations();
    declare_ignored_callees(options, reading_.filter);
    declare_annotation(options, annotation_);
    declare_modules(options);
    table_.declare_counting(options);
    options.flag("--total-cycles", "list the blocks between branches by their cycles, as text",
                 blocks_);
    options.yield_abbreviations();
    declare_stitching(options, reading_.resolver);
    options.value("--socket-filter", "N", "only the CPUs of this socket",
                  [this](std::string_view text) {
                    reading_.filter.sockets = {static_cast<int>(integer_value(text, 0, INT32_MAX))};
                  });
    options.yield_abbreviations();
    options.flag("--header", "print the recording's header first", header_);
    options.flag("--header-only", "print nothing but the header", header_only_);
    options.flag("-I,--show-info", "add the topologies to the header", full_header_);
    options.flag("--stats", "count the records by type, and why unwinding stopped", statistics_);
    declare_record_views(options);
    declare_event_switch(options, reading_.resolver.event_switch);
  }

  bool prints_json() const override { return as_json_; }

  bool takes_screen() const override {
    if (as_json_ || dump_.wanted || tasks_ || maps_ || thread_counts_ || blocks_) return false;
    return !header_ && !header_only_ && !statistics_ && opens_screen(browses_);
  }

  int run(const Arguments& operands, Context& context) override {
    if (as_json_) refuse_for_json();
    const ChosenInputs inputs(input_paths(reading_.input, operands, context), conditions_,
                              context.messages);
    refuse_for_several(inputs);
    reading_.input = inputs.name();
    if (table_.choices().report.quiet) context.show_progress = nullptr;
    reading_.complete(context);
    reading_.resolver.stacks =
        table_.choices().needs_stacks() || !reading_.filter.ignored_callees.empty();
    check_annotation(annotation_);
    annotation_.symfs = reading_.resolver.paths.symfs;
    const analysis::SortKeys keys = table_.choices().profile_settings().keys;
    if (!has(keys, analysis::dimensions::kOwner) && !has(keys, analysis::dimensions::kSide)) {
      reading_.show_no_owners();
    }
    if (takes_screen()) return browse(inputs, context);
    prepare_record_views(context);
    InputSamples samples = open(inputs, context);
    if (inputs.are_several()) {
      print_tables(samples, context);
      return 0;
    }
    resolve::SampleResolver& resolver = samples.resolver();
    if (header_ || header_only_)
      output::print_header(resolver.metadata(), context.out, full_header_);
    if (header_only_) return 0;
    if (tasks_ || maps_) {
      print_tasks(resolver, context.out);
    } else if (dump_.wanted) {
      print_dump(resolver, context.out);
    } else if (statistics_) {
      count_records(resolver, table_.choices().histogram.skips_empty, context.out);
      output::print_stop_counts(resolver.unwind_stops(), context.out);
    } else if (blocks_) {
      print_blocks(resolver, context);
    } else {
      thread_counts_ ? print_tables_and_threads(resolver, context)
                     : print_tables(resolver, context);
    }
    return 0;
  }

 private:
  void refuse_for_json() const {
    refuse_beside_json({{"--tui", browses_.value_or(false)},
                        {"--header", header_},
                        {"--header-only", header_only_},
                        {"--stats", statistics_},
                        {"-D", dump_.wanted},
                        {"--tasks", tasks_},
                        {"--mmaps", maps_},
                        {"-T", thread_counts_},
                        {"--total-cycles", blocks_},
                        {"-t", !table_.choices().report.columns.separator.empty()}});
  }

  void refuse_for_several(const ChosenInputs& inputs) const {
    const output::TableChoices& table = table_.choices();
    inputs.refuse_if(header_, "--header");
    inputs.refuse_if(header_only_, "--header-only");
    inputs.refuse_if(statistics_, "--stats");
    inputs.refuse_if(dump_.wanted, "-D");
    inputs.refuse_if(tasks_, "--tasks");
    inputs.refuse_if(maps_, "--mmaps");
    inputs.refuse_if(thread_counts_, "-T");
    inputs.refuse_if(blocks_, "--total-cycles");
    inputs.refuse_if(table.profile.branch_history, "--branch-history");
    inputs.refuse_if(counts_branches(), "a table of branches");
    inputs.refuse_if(table.counted() == analysis::Counted::Accesses, "a table of memory accesses");
    inputs.refuse_if(table.report.lends_stacks, "--show-ref-call-graph");
    inputs.refuse_if(table.profile.samples_per_row > 0, "--samples");
  }

  InputSamples open(const ChosenInputs& inputs, Context& context) const {
    const output::TableChoices& table = table_.choices();
    const SampleUse use{.keys = table.profile_settings().keys,
                        .needs_lines = table.histogram.call_graph.key !=
                                       analysis::CallGraphSettings::Key::Function};
    return {inputs, reading_, use, context.diagnostics, context.messages};
  }

  void declare_record_views(Options& options) {
    dump_.declare(options);
    options.flag("--disable-order", "with -D, keep the order of the file", dump_.keeps_file_order);
    options.yield_abbreviations();
    options.flag("--tasks", "print the host's threads as a tree", tasks_);
    options.yield_abbreviations();
    options.flag("--mmaps", "as --tasks, with what each has mapped", maps_);
    options.yield_abbreviations();
    options.flag("-T,--threads", "add each thread's counts, from `record -s`", thread_counts_);
    options.yield_abbreviations();
    options.choice("--pretty", "", "with -T, a row for each thread (default), or for each count",
                   kThreadLayouts, thread_layout_);
    options.yield_abbreviations();
  }

  void prepare_record_views(const Context& context) {
    const bool lists_tasks = tasks_ || maps_;
    if (lists_tasks && (statistics_ || dump_.wanted))
      fail_usage("--tasks and --mmaps go with neither --stats nor -D");
    if (lists_tasks) reading_.resolver.resolved = resolve::Resolved::None;
    if (lists_tasks || dump_.wanted) reading_.resolver.stacks = false;
    if (thread_counts_) reading_.records.wants_verbatim = output::ThreadCounts::wants;
    dump_.prepare(reading_, context);
  }

  void print_tasks(resolve::SampleResolver& resolver, Output& out) const {
    output::TaskTree tree(maps_);
    resolver.run(tree);
    tree.print(out);
  }

  void print_dump(resolve::SampleResolver& resolver, Output& out) const {
    if (!header_ && !statistics_ && !table_.choices().report.quiet) output::print_header_hint(out);
    dump_.print_with_counts(resolver, out);
  }

  void print_tables_and_threads(resolve::SampleResolver& resolver, Context& context) const {
    output::ThreadCounts counts(resolver.source());
    resolver.set_onlooker(counts);
    print_tables(resolver, context);
    counts.print(thread_layout_, context.out);
    if (counts.empty()) {
      context.messages.note("{} has no counts of threads that ended; record with -s",
                            reading_.input);
    }
  }

  void print_blocks(resolve::SampleResolver& resolver, Context& context) const {
    analysis::Filter filter(reading_.filter, resolver.store());
    analysis::BlockCycles blocks(filter);
    resolver.run(blocks);
    output::print_blocks(blocks.tables(), table_.choices().report, resolver.store(), context.out);
    filter.note_unknown_vms(context.diagnostics);
    blocks.note_gaps(context.diagnostics);
  }

  output::ReportPlan plan_and_note(RecordedTables& recorded, Context& context) const {
    output::ReportPlan plan =
        table_.plan(recorded.store().metadata(), recorded.profile().has_guest_samples(), context);
    if (!recorded.profile().has_samples())
      context.messages.note("{} has no samples to show", reading_.input);
    recorded.filter().note_unknown_vms(context.diagnostics);
    table_.note_other_views(recorded.store().metadata(), context);
    if (analysis::has(plan.histogram.keys, analysis::dimensions::kSymbol) || counts_branches())
      recorded.profile().name_coverage().note_unnamed(recorded.store(), context.diagnostics);
    return plan;
  }

  void print_tables(resolve::SampleStream& samples, Context& context) const {
    table_.check(samples.store().metadata());
    RecordedTables recorded(samples, reading_.filter, table_.choices().profile_settings(),
                            table_.choices().report.lends_stacks);
    output::ReportPlan plan = plan_and_note(recorded, context);
    plan.report.after_header = header_;
    plan.histogram.threshold_is_final = true;
    const std::vector<analysis::Table> tables = analysis::build_tables(
        recorded.profile(), plan.histogram, recorded.filter(), samples.store());
    if (as_json_) {
      return output::print_report_as_json(tables, plan, table_.choices().counted(), samples.store(),
                                          context.out);
    }
    output::print_report(tables, plan.report, reading_.filter, samples.store(), context.out);
    if (counts_branches() && !plan.report.quiet)
      output::print_branch_kinds(recorded.profile().branch_tally(), context.out);
  }

  bool counts_branches() const { return table_.choices().counted() == analysis::Counted::Branches; }

  int browse(const ChosenInputs& inputs, Context& context) {
    // Opened late, so that a file which is refused at once does not make the screen flash.
    std::optional<tui::Terminal> terminal;
    const auto screen = [&]() -> tui::Terminal& {
      return terminal ? *terminal : terminal.emplace(context.presentation.wants_color());
    };
    reading_.resolver.on_progress = [&](unsigned percent) {
      tui::show_progress(screen(), reading_.input, percent);
    };
    InputSamples samples = open(inputs, context);
    table_.check(samples.store().metadata());
    RecordedTables recorded(samples, reading_.filter,
                            tui::with_zoom_keys(table_.choices().profile_settings()),
                            table_.choices().report.lends_stacks);
    const output::ReportPlan plan = plan_and_note(recorded, context);
    if (!recorded.profile().has_samples()) return 0;
    Diagnostics told_already;
    tui::browse_tables(screen(), recorded,
                       {.histogram = plan.histogram,
                        .report = plan.report,
                        .annotation = annotation_,
                        .recording = script_source(inputs, told_already)});
    return 0;
  }

  tui::ScriptSource script_source(const ChosenInputs& inputs, Diagnostics& diagnostics) const {
    const auto replay = [&](tui::ScriptSource::Progress on_progress) {
      inputs.refuse_if(true, "a list of samples");
      if (!reading_.can_be_read_again())
        fail(
            "the recording came through a pipe, so it cannot be read again; save it to a file "
            "first");
      resolve::ResolverSettings settings = reading_.resolver;
      settings.on_progress = std::move(on_progress);
      if (is_directory(reading_.input)) settings.kernel_files.recording_folder = reading_.input;
      auto source = output::open_recording_or_bundle(reading_.input, &settings.paths, diagnostics);
      return std::make_unique<resolve::SampleResolver>(std::move(source), settings, diagnostics);
    };
    return {reading_.input, replay};
  }

  ReadingOptions reading_;
  InputConditions conditions_;
  TableOptions table_;
  analysis::AnnotationSettings annotation_;
  std::optional<bool> browses_;
  bool as_json_ = false;
  bool header_ = false;
  bool header_only_ = false;
  bool full_header_ = false;
  bool statistics_ = false;
  DumpOptions dump_;
  bool tasks_ = false;
  bool maps_ = false;
  bool thread_counts_ = false;
  output::ThreadCounts::Layout thread_layout_ = output::ThreadCounts::Layout::RowPerThread;
  bool blocks_ = false;
};

}  // namespace

const CommandInfo kReportCommand = {
    .name = "report",
    .operands = kInputOperands,
    .summary = "Show where the time went, in the host and its guests",
    .examples =
        "kvmprof report\n"
        "kvmprof report --guestkallsyms web1=kallsyms --vm web1 --sort vcpu,symbol\n"
        "kvmprof report --guestroot web1=/mnt/web1 --sort comm,guest_pid,symbol\n"
        "kvmprof report --sort host,vm,symbol recordings/\n"
        "kvmprof report --no-children -g none -n",
    .paged = true,
    .colored = true,
    .guest_options = GuestOptions::Offered::KernelsAndRoots,
    .make = make_command<ReportCommand>,
};

}  // namespace kvmprof::cli
