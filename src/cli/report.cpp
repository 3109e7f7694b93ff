#include "kvmprof/output/report.h"

#include <linux/perf_event.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/header.h"

#include "call_graph_syntax.h"
#include "commands.h"
#include "reading_options.h"

namespace kvmprof {
namespace {

using Grouping = HistogramSettings::Grouping;
using Layout = CallGraphSettings::Layout;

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
    options.value("-s,--sort", "KEYS",
                  "the columns: comm, pid, tid, tgid, dso, symbol, srcline, srcfile, cpu, vm, vcpu "
                  "(default: comm,dso,symbol)",
                  [this](std::string_view text) {
                    keys_ = parse_sort_keys(text, keys_);
                    keys_chosen_ = !text.starts_with('+');
                  });
    options.flag("-n,--show-nr-samples", "add a column of sample counts", sample_counts_);
    options.flag("-q,--quiet", "print only the rows", quiet_);
    options.flag("--children", "count a function's callees towards it (default with stacks)",
                 children_);
    options.value(
        "-g,--call-graph", "STYLE", "how to draw call graphs (default: graph,0.5,caller)",
        [this](std::string_view text) { call_graph_.parse(text); }, Options::Value::Optional);
    options.flag("-G,--inverted", "draw call graphs from the callers down", [this](bool on) {
      call_graph_.order = on ? CallGraphSettings::Order::Caller : CallGraphSettings::Order::Callee;
    });
    options.value("--percent-limit", "PERCENT", "leave out rows and branches below this share",
                  [this](std::string_view text) {
                    const auto limit = parse_decimal(text);
                    if (!limit || *limit < 0 || *limit > 100)
                      fail_usage("'{}' is not a number from 0 to 100", text);
                    percent_limit_ = call_graph_.settings.threshold = *limit;
                  });
    options.flag("--group", "show the events of a group side by side, or all if there is none",
                 group_);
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
    const bool has_graphs = call_graph_.settings.layout != Layout::None;
    reading_.session.stacks = has_graphs || children_.value_or(true);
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
    Filter filter(reading_.filter, session);
    Profile profile(keys_, filter, session.metadata().events.size());
    session.run(profile);

    HistogramSettings settings = histogram_settings(session.metadata());
    if (profile.has_guest_samples() && !keys_chosen_ && !context.kvm && !has(keys_, SortKey::Vm)) {
      settings.keys.insert(settings.keys.begin(), SortKey::Vm);
    }
    const std::vector<Table> tables = build_tables(profile, settings, filter, session);
    if (tables.empty()) context.notes.add("{} has no samples to show", reading_.input);
    filter.note_unknown_vms(context.notes);
    if (has(keys_, SortKey::Symbol)) filter.note_unnamed_samples(context.notes);
    print_report(tables,
                 {.columns = {settings.keys, settings.children, sample_counts_},
                  .call_graph = settings.call_graph,
                  .percent_limit = percent_limit_,
                  .quiet = quiet_,
                  .after_header = header_},
                 reading_.filter, session, context.out);
  }

  HistogramSettings histogram_settings(const Metadata& metadata) const {
    const auto any_event = [&](auto test) { return std::ranges::any_of(metadata.events, test); };
    const bool has_stacks =
        any_event([](const Event& event) { return event.attr.samples(PERF_SAMPLE_CALLCHAIN); });
    const bool has_groups = any_event([](const Event& event) { return event.group_size > 1; });

    HistogramSettings settings{.keys = keys_, .children = has_stacks && children_.value_or(true)};
    settings.call_graph = call_graph_.settings_for(settings.children);
    if (!has_stacks) settings.call_graph.layout = Layout::None;
    if (group_) {
      settings.grouping = !*group_     ? Grouping::None
                          : has_groups ? Grouping::AsRecorded
                                       : Grouping::All;
    }
    return settings;
  }

  ReadingOptions reading_;
  SortKeys keys_ = {SortKey::Comm, SortKey::Dso, SortKey::Symbol};
  bool keys_chosen_ = false;
  bool sample_counts_ = false;
  double percent_limit_ = 0;
  bool quiet_ = false;
  std::optional<bool> children_;
  CallGraphChoice call_graph_;
  std::optional<bool> group_;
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
