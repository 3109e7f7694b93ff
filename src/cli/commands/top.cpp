#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/descriptor_limit.h"
#include "kvmprof/disks/disk_roots.h"
#include "kvmprof/events/open/signals.h"
#include "kvmprof/kvm/discover/vm.h"
#include "kvmprof/output/report/annotation_printer.h"
#include "kvmprof/tui/browser/live_tables.h"

#include "commands.h"
#include "options/common_options.h"
#include "options/reading/annotation_options.h"
#include "options/reading/reading_options.h"
#include "options/reading/stream_options.h"
#include "options/reading/table_options.h"
#include "options/recording/recording_options.h"
#include "options/recording/run_options.h"
#include "options/recording/shape_options.h"

namespace kvmprof::cli {
namespace {

constexpr size_t kRowsAsText = 20;

class TopCommand : public Command {
 public:
  void declare(Options& options) override {
    declare_recording(options, recording_);
    declare_narrowing(options, recording_.sampling.events, recording_.sampling.shape);
    declare_branch_sampling(options, recording_.sampling.shape);
    declare_live_run(options, recording_);
    options.inert("--overwrite", "a thread of its own always empties the buffers");
    options.yield_abbreviations();
    options.value("-d,--delay", "SECONDS", "the time between refreshes (default: 2)",
                  parse_into(feed_.interval, live::interval_value));
    options.value("-E,--entries", "ROWS", "show only so many rows (default as text: 20)",
                  integer_into(rows_, 1, UINT32_MAX));
    options.flag("-z,--zero", "show each interval alone, rather than letting older ones fade",
                 [this](bool on) {
                   feed_.past = on ? live::LiveFeed::Past::Vanishes : live::LiveFeed::Past::Fades;
                 });
    options.flag("--stdio", "print a table for each interval",
                 [this](bool on) { browses_ = on ? std::optional(false) : std::nullopt; });
    options.flag("--tui", "open the terminal interface (default on a terminal)", browses_);
    options.yield_abbreviations();
    table_.declare_columns(options, "--fields");
    table_.declare_group_order(options);
    options.yield_abbreviations();
    declare_code_filters(options);
    declare_guest_filters(options, feed_.filter);
    declare_owner_filters(options, feed_.filter);
    declare_grouping(options, feed_.resolver.naming);
    declare_stitching(options, feed_.resolver);
    declare_jobs(options, feed_.resolver.jobs);
    declare_event_switch(options, feed_.resolver.event_switch);
    declare_names(options);
    options.value("--sym-annotate", "SYMBOL", "print this function's instructions, not the table",
                  annotated_);
    options.yield_abbreviations();
    declare_annotation(options, annotation_);
  }

  bool takes_screen() const override { return annotated_.empty() && opens_screen(browses_); }

  int run(const Arguments& /*operands*/, Context& context) override {
    const bool browses = takes_screen();
    complete(context);
    if (browses) feed_.profile = tui::with_zoom_keys(feed_.profile);
    record::LiveRecorder recorder(recording_, context.diagnostics);
    raise_descriptor_limit();  // each program that was hit stays open
    browses ? browse(recorder, context) : print_tables(recorder, context);
    recorder.stop();
    return 0;
  }

 private:
  void declare_code_filters(Options& options) {
    analysis::FilterSettings& filter = feed_.filter;
    const auto declare_list = [&](const char* name, const char* help, Arguments& names) {
      options.value(name, "LIST", help, names_into(names));
      options.repeatable();
      options.yield_abbreviations();
    };
    declare_list("--comms", "only these commands", filter.comms);
    declare_list("--dsos", "only these programs, libraries and modules", filter.dsos);
    declare_list("--symbols", "only these symbols", filter.symbols);
    options.flag("-K,--hide_kernel_symbols", "leave out kernels' code", filter.hide_kernel);
    options.yield_abbreviations();
    options.flag("-U,--hide_user_symbols", "leave out programs' code", filter.hide_user);
    options.yield_abbreviations();
    options.value("-f,--count-filter", "N", "only rows with more than N samples",
                  integer_into(count_limit_, 0, UINT64_MAX));
    options.yield_abbreviations();
    declare_ignored_callees(options, filter);
  }

  void declare_names(Options& options) {
    host_kernel_.declare(options, true);
    declare_kernel_demangling(options, feed_.resolver.naming);
    declare_addr2line(options);
    declare_max_stack(options, feed_.resolver);
    options.yield_abbreviations();
    options.inert("--force", "any readable file is read");
    options.yield_abbreviations();
  }

  void complete(const Context& context) {
    if (browses_ == true && !annotated_.empty())
      fail_usage("--sym-annotate prints text; in the terminal interface, press 'a' on a row");
    check_annotation(annotation_);
    complete_recording(recording_, context);
    if (context.guests.uses_noted_disks ||
        std::ranges::any_of(context.guests.files.guest_roots, disks::is_disk,
                            &ksyms::GuestPath::path)) {
      fail_usage(
          "top cannot know which files it will need of a disk; mount that with 'guestmount --ro', "
          "and pass --guestroot VM=DIR");
    }
    check_guest_filters();
    // The recording has no end at which an unknown VM could be refused.
    for (const auto& root : recording_.guest_files.bound_roots())
      kvm::select_vms({VmSelector(root.vm)});
    const uint64_t branches = recording_.sampling.shape.branches;
    if (branches != 0 && (branches & PERF_SAMPLE_BRANCH_CALL_STACK) == 0) table_.count_branches();
    feed_.profile = table_.choices().profile_settings();
    complete_resolver(feed_.resolver, context);
    host_kernel_.complete(feed_.resolver.kernel_files);
    recording_.sampling.with_cpu = analysis::has(feed_.profile.keys, analysis::dimensions::kCpu) ||
                                   analysis::has(feed_.profile.keys, analysis::dimensions::kSocket);
  }

  void check_guest_filters() const {
    const analysis::FilterSettings& tasks = feed_.filter;
    if (!tasks.guest_states.empty() &&
        (recording_.targets.vms.empty() || !recording_.sampling.guest_off_cpu)) {
      fail_usage("--guest-state needs --vm and --off-cpu");
    }
    if (tasks.guest_pids.empty() && tasks.guest_tids.empty() && tasks.guest_cgroups.empty()) return;
    if (recording_.targets.vms.empty() ||
        (!recording_.sampling.guest_tasks && !recording_.sampling.guest_off_cpu &&
         recording_.sampling.call_graph.mode == events::CallGraphMode::None)) {
      fail_usage("choosing among a guest's tasks needs --vm, and --guest-tasks or -g");
    }
  }

  void browse(record::LiveRecorder& recorder, Context& context) const {
    live::LiveFeed feed(recorder, feed_, context.diagnostics);
    table_.check(feed.resolver().metadata());
    tui::LiveTables tables(
        feed, [&] { return plan_for(feed, context); },
        [&] { return context.messages.latest_notes(); });
    const output::ReportPlan plan = plan_for(feed, context);
    tui::Terminal terminal(context.presentation.wants_color());
    tui::browse_tables(terminal, tables,
                       {.histogram = plan.histogram,
                        .report = plan.report,
                        .annotation = annotation_,
                        .max_rows = rows_.value_or(SIZE_MAX)});
  }

  void print_tables(record::LiveRecorder& recorder, Context& context) const {
    const events::Signals signals;
    live::LiveFeed feed(recorder, feed_, context.diagnostics);
    table_.check(feed.resolver().metadata());
    while (!feed.has_ended()) {
      feed.wait(signals.fd());
      if (signals.take_stop_request()) return;
      feed.read();
      if (feed.is_due() || (feed.has_ended() && feed.incoming_samples() > 0)) {
        feed.refresh();
        print_table(feed, context);
      }
    }
  }

  void print_table(live::LiveFeed& feed, Context& context) const {
    output::ReportPlan plan = plan_for(feed, context);
    plan.report.after_header = true;
    context.out.print("# kvmprof top: {}\n", feed.rate());
    if (annotated_.empty() || !print_annotation(*feed.shown(), context)) {
      output::print_report(feed.tables(plan.histogram, rows_.value_or(kRowsAsText)), plan.report,
                           feed_.filter, feed.shown()->store(), context.out);
    }
    context.out.flush();
  }

  // False while the function has no samples. Fails if it has no code.
  bool print_annotation(live::ProfileSnapshot& shown, Context& context) const {
    resolve::SymbolStore& store = shown.store();
    analysis::Annotator annotator(store, annotation_);
    bool printed = false;
    for (size_t event = 0; event < store.metadata().events.size(); ++event) {
      for (const auto& sampled : sampled_functions(shown.profile(), event, store)) {
        if (!sampled.is_called(annotated_, store.symbolizer())) continue;
        const output::AnnotatedEvent column{event, annotator.annotate(sampled)};
        if (column.annotation.lines.empty())
          fail("no code for {}: {}", annotated_, column.annotation.why_no_code);
        output::print_annotation({&column, 1}, {.colored = context.colored}, store, context.out);
        printed = true;
      }
    }
    return printed;
  }

  output::ReportPlan plan_for(live::LiveFeed& feed, const Context& context) const {
    const bool has_guests = !recording_.targets.vms.empty() || !feed.shown()->store().vms().empty();
    output::ReportPlan plan = table_.plan(feed.resolver().metadata(), has_guests, context);
    plan.histogram.count_limit = count_limit_;
    return plan;
  }

  record::RecordSettings recording_;
  live::LiveFeed::Settings feed_;
  TableOptions table_{"dso,symbol"};
  std::optional<size_t> rows_;
  std::optional<bool> browses_;
  uint64_t count_limit_ = 0;
  HostKernelOptions host_kernel_;
  std::string annotated_;
  analysis::AnnotationSettings annotation_;
};

}  // namespace

const CommandInfo kTopCommand = {
    .name = "top",
    .summary = "Show where the time goes right now, in the host and its guests",
    .examples =
        "kvmprof top\n"
        "kvmprof top --vm all -g\n"
        "kvmprof top -p 1234 --stdio -z -d 5 -E 10",
    .colored = true,
    .guest_options = GuestOptions::Offered::KernelsAndRoots,
    .make = make_command<TopCommand>,
};

}  // namespace kvmprof::cli
