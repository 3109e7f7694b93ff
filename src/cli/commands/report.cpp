#include "kvmprof/base/error.h"
#include "kvmprof/output/header/header_printer.h"
#include "kvmprof/output/report/report_printer.h"
#include "kvmprof/tui/browser/browser.h"
#include "kvmprof/tui/terminal/progress_view.h"

#include "commands.h"
#include "options/reading/reading_options.h"
#include "options/reading/table_options.h"

namespace kvmprof::cli {
namespace {

class SampleCounter : public resolve::SampleSink {
 public:
  explicit SampleCounter(size_t event_count) : counts(event_count) {}
  void on_sample(const resolve::ResolvedSample& sample) override { ++counts[sample.event]; }

  std::vector<uint64_t> counts;
};

class RecordedTables : public tui::TableSource {
 public:
  RecordedTables(resolve::Session& session, const analysis::FilterSettings& filter,
                 const analysis::ProfileSettings& settings)
      : session_(session),
        filter_(filter, session),
        profile_(settings, filter_, session.metadata().events.size()) {
    session.run(profile_);
  }

  resolve::Session& session() override { return session_; }
  analysis::Filter& filter() override { return filter_; }
  const analysis::Profile& profile() override { return profile_; }

  bool has_samples() const {
    for (size_t event = 0; event < session_.metadata().events.size(); ++event) {
      if (profile_.total(event).samples > 0) return true;
    }
    return false;
  }

 private:
  resolve::Session& session_;
  analysis::Filter filter_;
  analysis::Profile profile_;
};

class ReportCommand : public Command {
 public:
  void declare(Options& options) override {
    reading_.declare(options);
    options.flag("--stdio", "print text, even on a terminal", [this](bool on) { browses_ = !on; });
    options.flag("--tui", "open the terminal interface (default on a terminal)", browses_);
    table_.declare_columns(options);
    table_.declare_call_graphs(options);
    table_.declare_details(options);
    options.flag("-U,--hide-unresolved", "leave out code that has no name",
                 reading_.filter.hide_unnamed);
    options.flag("--no-branch-stack", "report samples rather than branches, as kvmprof always does",
                 [](bool plain) {
                   if (!plain) fail_usage("kvmprof does not report branch stacks");
                 });
    options.flag("--header", "print the recording's header first", header_);
    options.flag("--header-only", "print nothing but the header", header_only_);
    options.flag("-I,--show-info", "add the topologies to the header", full_header_);
    options.flag("--stats", "count the records by type, and why unwinding stopped", statistics_);
  }

  bool takes_screen() const override { return wants_browser(); }

  int run(const Arguments& /*operands*/, Context& context) override {
    reading_.complete(context);
    reading_.session.stacks = table_.needs_stacks();
    if (wants_browser()) return browse(context);
    resolve::Session session(reading_.input, reading_.session, context.diagnostics);
    if (header_ || header_only_)
      output::print_header(session.metadata(), context.out, full_header_);
    if (header_only_) return 0;
    statistics_ ? print_statistics(session, context) : print_tables(session, context);
    return 0;
  }

 private:
  static void print_statistics(resolve::Session& session, Context& context) {
    SampleCounter counter(session.metadata().events.size());
    session.run(counter);
    output::print_record_counts(session.reader().statistics(), session.metadata(), counter.counts,
                                context.out);
    output::print_stop_counts(session.unwind_stops(), context.out);
  }

  bool wants_browser() const {
    if (header_ || header_only_ || statistics_ || browses_ == false) return false;
    const bool available = tui::Terminal::is_available();
    if (browses_ && !available)
      fail("--tui needs stdout to be a terminal with a known TERM; use --stdio for text");
    return available;
  }

  TableOptions::Plan plan_and_note(RecordedTables& recorded, Context& context) const {
    TableOptions::Plan plan =
        table_.plan(recorded.session().metadata(), recorded.profile().has_guest_samples(), context);
    if (!recorded.has_samples())
      context.diagnostics.add("{} has no samples to show", reading_.input);
    recorded.filter().note_unknown_vms(context.diagnostics);
    if (analysis::has(plan.histogram.keys, analysis::SortKey::Symbol))
      recorded.filter().note_unnamed_samples(context.diagnostics);
    return plan;
  }

  void print_tables(resolve::Session& session, Context& context) const {
    table_.check(session.metadata());
    RecordedTables recorded(session, reading_.filter, table_.profile_settings());
    TableOptions::Plan plan = plan_and_note(recorded, context);
    plan.report.after_header = header_;
    output::print_report(
        analysis::build_tables(recorded.profile(), plan.histogram, recorded.filter(), session),
        plan.report, reading_.filter, session, context.out);
  }

  int browse(Context& context) const {
    // Opened late, so that a file which is refused at once does not make the screen flash.
    std::optional<tui::Terminal> terminal;
    const auto open = [&]() -> tui::Terminal& {
      return terminal ? *terminal : terminal.emplace(context.presentation.wants_color());
    };
    resolve::SessionSettings settings = reading_.session;
    settings.on_progress = [&](unsigned percent) {
      tui::show_progress(open(), reading_.input, percent);
    };
    resolve::Session session(reading_.input, settings, context.diagnostics);
    table_.check(session.metadata());
    analysis::ProfileSettings kept = table_.profile_settings();
    analysis::add_keys(
        kept.keys, {analysis::SortKey::Comm, analysis::SortKey::Tid, analysis::SortKey::GuestTid});
    RecordedTables recorded(session, reading_.filter, kept);
    const TableOptions::Plan plan = plan_and_note(recorded, context);
    if (!recorded.has_samples()) return 0;
    tui::browse_tables(open(), recorded,
                       {.histogram = plan.histogram,
                        .report = plan.report,
                        .annotation = {.symfs = settings.paths.symfs},
                        .recording = tui::ScriptSource{reading_.input, reading_.session}});
    return 0;
  }

  ReadingOptions reading_;
  TableOptions table_;
  std::optional<bool> browses_;
  bool header_ = false;
  bool header_only_ = false;
  bool full_header_ = false;
  bool statistics_ = false;
};

}  // namespace

const CommandInfo kReportCommand = {
    .name = "report",
    .summary = "Show where the time went, in the host and its guests",
    .examples =
        "kvmprof report\n"
        "kvmprof report --guestkallsyms web1=kallsyms --vm web1 --sort vcpu,symbol\n"
        "kvmprof report --guestroot web1=/mnt/web1 --sort comm,guest_pid,symbol\n"
        "kvmprof report --no-children -g none -n",
    .paged = true,
    .colored = true,
    .guest_options = GuestOptions::Offered::KernelsAndRoots,
    .make = make_command<ReportCommand>,
};

}  // namespace kvmprof::cli
