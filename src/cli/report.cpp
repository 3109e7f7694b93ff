#include "kvmprof/output/report.h"

#include "kvmprof/base/error.h"
#include "kvmprof/output/header.h"

#include "commands.h"
#include "reading_options.h"
#include "table_options.h"

namespace kvmprof {
namespace {

class SampleCounter : public SampleSink {
 public:
  explicit SampleCounter(size_t event_count) : counts(event_count) {}
  void on_sample(const ResolvedSample& sample) override { ++counts[sample.event]; }

  std::vector<uint64_t> counts;
};

class ReportCommand : public Command {
 public:
  void declare(Options& options) override {
    reading_.declare(options);
    options.flag("--stdio", "print text", [](bool) {});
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

  int run(const Arguments& /*operands*/, Context& context) override {
    reading_.complete(context);
    reading_.session.stacks = table_.needs_stacks();
    Session session(reading_.input, reading_.session, context.notes);
    if (header_ || header_only_) print_header(session.metadata(), context.out, full_header_);
    if (header_only_) return 0;
    statistics_ ? print_statistics(session, context) : print_tables(session, context);
    return 0;
  }

 private:
  static void print_statistics(Session& session, Context& context) {
    SampleCounter counter(session.metadata().events.size());
    session.run(counter);
    print_record_counts(session.reader().statistics(), session.metadata(), counter.counts,
                        context.out);
    print_stop_counts(session.unwind_stops(), context.out);
  }

  void print_tables(Session& session, Context& context) const {
    table_.check(session.metadata());
    Filter filter(reading_.filter, session);
    Profile profile(table_.profile_settings(), filter, session.metadata().events.size());
    session.run(profile);

    TableOptions::Plan plan = table_.plan(session.metadata(), profile.has_guest_samples(), context);
    plan.report.after_header = header_;
    const std::vector<Table> tables = build_tables(profile, plan.histogram, filter, session);
    if (tables.empty()) context.notes.add("{} has no samples to show", reading_.input);
    filter.note_unknown_vms(context.notes);
    if (has(plan.histogram.keys, SortKey::Symbol)) filter.note_unnamed_samples(context.notes);
    print_report(tables, plan.report, reading_.filter, session, context.out);
  }

  ReadingOptions reading_;
  TableOptions table_;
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
        "kvmprof report --no-children -g none -n",
    .make = make_command<ReportCommand>,
};

}  // namespace kvmprof
