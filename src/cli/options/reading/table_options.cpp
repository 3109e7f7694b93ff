#include "options/reading/table_options.h"

#include <linux/perf_event.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof {
namespace {

using Grouping = HistogramSettings::Grouping;
using Layout = CallGraphSettings::Layout;

constexpr uint64_t kWidestColumn = 4096;

bool has_groups(const Metadata& metadata) {
  return std::ranges::any_of(metadata.events,
                             [](const Event& event) { return event.group_size > 1; });
}

bool any_event_samples(const Metadata& metadata, uint64_t bits) {
  return std::ranges::any_of(metadata.events,
                             [&](const Event& event) { return event.attr.samples(bits); });
}

}  // namespace

double percent_value(std::string_view text) {
  const auto share = parse_decimal(text);
  if (!share || *share < 0 || *share > 100) fail_usage("'{}' is not a number from 0 to 100", text);
  return *share;
}

void TableOptions::declare_columns(Options& options, std::string_view fields_option) {
  options.value(
      "-s,--sort", "KEYS",
      fmt::format(
          "what makes a row: comm, pid, tid, tgid, dso, symbol, srcline, srcfile, parent, cpu, "
          "time, vm, vcpu, guest_pid, guest_tid (default: {})",
          default_keys_),
      [this](std::string_view text) {
        sort_ = parse_sort_keys(text, default_keys());
        sort_adds_ = text.starts_with('+');
      });
  options.value(fields_option, "LIST",
                "the columns: any key, and overhead, overhead_children, overhead_sys, overhead_us, "
                "overhead_guest_sys, overhead_guest_us, sample, period",
                [this](std::string_view text) {
                  fields_ = parse_sort_keys(text, {});
                  fields_add_ = text.starts_with('+') || fields_.empty();
                });
  options.flag("-n,--show-nr-samples", "add a column of sample counts", sample_counts_);
  options.flag("--show-total-period", "add a column of summed periods", periods_);
  options.flag("--show-cpu-utilization", "split the overhead into kernel and user, host and guest",
               cpu_utilization_);
  options.flag("--children", "count a function's callees towards it (default with stacks)",
               children_);
  options.flag("--hierarchy", "nest the rows by their keys", histogram_.hierarchy);
  options.value("--percentage", "absolute|relative",
                "shares of all samples (default), or of the selected",
                [this](std::string_view text) {
                  if (text != "absolute" && text != "relative")
                    fail_usage("choose from absolute, relative");
                  histogram_.relative = text == "relative";
                });
  options.value("--percent-limit", "PERCENT", "leave out rows and branches below this share",
                [this](std::string_view text) {
                  report_.percent_limit = call_graph_.settings.threshold = percent_value(text);
                });
  options.value("-w,--column-widths", "LIST", "the width of each column; 0 fits it",
                [this](std::string_view text) {
                  report_.columns.widths.clear();
                  for (const std::string_view width : split(text, ',')) {
                    report_.columns.widths.push_back(integer_value(width, 0, kWidestColumn));
                  }
                });
  options.flag("-v,--verbose", "show whole paths, and an address of each symbol",
               histogram_.verbose);
}

void TableOptions::declare_call_graphs(Options& options) {
  options.value(
      "-g,--call-graph", "STYLE", "how to draw call graphs (default: graph,0.5,caller)",
      [this](std::string_view text) { call_graph_.parse(text); }, Options::Value::Optional);
  options.flag("-G,--inverted", "draw call graphs from the callers down", [this](bool on) {
    call_graph_.order = on ? CallGraphSettings::Order::Caller : CallGraphSettings::Order::Callee;
  });
}

void TableOptions::declare_details(Options& options) {
  options.flag("-q,--quiet", "print only the rows", report_.quiet);
  options.value("-t,--field-separator", "TEXT",
                "put this between columns; in a name it becomes '.'",
                [this](std::string_view text) {
                  if (text == ".") fail_usage("'.' is the one separator that cannot be used");
                  report_.columns.separator = text;
                });
  options.flag("--group", "show the events of a group side by side, or all if there is none",
               group_);
  options.value(
      "--group-sort-idx", "N", "sort by a group's Nth event; the leader is 0",
      [this](std::string_view text) { group_sort_index_ = integer_value(text, 0, UINT16_MAX); });
  options.value("-p,--parent", "REGEX", "add the first matching function of each stack as a key",
                [this](std::string_view text) {
                  histogram_.parent_pattern = text;
                  parent_chosen_ = true;
                });
  options.flag("-x,--exclude-other", "only samples that have such a parent",
               histogram_.needs_parent);
  options.value(
      "--time-quantum", "TIME", "the length of a slice for the key 'time' (default: 100ms)",
      [this](std::string_view text) { profile_.time_quantum = parse_time_quantum(text); });
  options.flag("--ns", "print times to the nanosecond", report_.columns.nanoseconds);
  options.value("--samples", "N", "keep N random samples of each row",
                [this](std::string_view text) {
                  profile_.samples_per_row = integer_value(text, 0, UINT32_MAX);
                });
}

void TableOptions::check(const Metadata& metadata) const {
  if (histogram_.hierarchy && !fields_.empty())
    fail_usage("--hierarchy and --fields exclude each other");
  const Grouping chosen = grouping(metadata);
  const bool shows_group = chosen == Grouping::All
                               ? metadata.events.size() > 1
                               : chosen == Grouping::AsRecorded && has_groups(metadata);
  if (group_sort_index_ && !shows_group) {
    fail_usage(
        "--group-sort-idx needs a group of events\n"
        "record one with -e '{{cycles,instructions}}', or join separate events with --group");
  }
  if (has(sort_keys(false), SortKey::Parent) &&
      !any_event_samples(metadata, PERF_SAMPLE_CALLCHAIN)) {
    fail("the key 'parent' needs stacks, which this recording lacks; record with -g");
  }
}

bool TableOptions::needs_stacks() const {
  return call_graph_.settings.layout != Layout::None || children_.value_or(true) ||
         has(sort_keys(false), SortKey::Parent);
}

ProfileSettings TableOptions::profile_settings() const {
  ProfileSettings settings = profile_;
  settings.keys = sort_keys(false);
  return settings;
}

// As in perf, a field that is no sort key sorts after those that are, and the other way round.
TableOptions::Plan TableOptions::plan(const Metadata& metadata, bool has_guest_samples,
                                      const Context& context) const {
  Plan plan{histogram_, report_};
  HistogramSettings& histogram = plan.histogram;
  const bool has_stacks = any_event_samples(metadata, PERF_SAMPLE_CALLCHAIN);
  const bool counts_children = has_stacks && children_.value_or(true);
  histogram.children = counts_children && !histogram.hierarchy;
  histogram.call_graph = call_graph_.settings_for(counts_children);
  if (!has_stacks) histogram.call_graph.layout = Layout::None;
  histogram.grouping = grouping(metadata);
  histogram.group_sort_index = group_sort_index_.value_or(0);

  const SortKeys keys = sort_keys(has_guest_samples && !context.kvm);
  std::ranges::remove_copy_if(keys, std::back_inserter(histogram.keys), is_figure);
  if (fields_add_ && !has(keys, SortKey::Overhead)) {
    if (histogram.children) histogram.order.push_back(SortKey::OverheadChildren);
    histogram.order.push_back(SortKey::Overhead);
  }
  add_keys(histogram.order, keys);

  SortKeys& columns = plan.report.columns.columns;
  if (fields_add_) columns = figures(histogram.children, has_guest_samples);
  add_keys(columns, fields_);
  add_keys(columns, keys);
  if (!histogram.children) {
    std::erase(columns, SortKey::OverheadChildren);
    std::erase(histogram.order, SortKey::OverheadChildren);
  }
  if (columns.empty()) columns = {SortKey::Overhead};
  plan.report.columns.verbose = histogram.verbose;
  plan.report.columns.colored = context.colored;
  plan.report.hierarchy = histogram.hierarchy;
  plan.report.call_graph = histogram.call_graph;
  return plan;
}

SortKeys TableOptions::sort_keys(bool with_vm) const {
  SortKeys keys = sort_.value_or(fields_add_ ? default_keys() : SortKeys());
  const bool has_defaults = sort_ ? sort_adds_ : fields_add_;
  if (with_vm && has_defaults && !has(keys, SortKey::Vm)) keys.insert(keys.begin(), SortKey::Vm);
  if (parent_chosen_) add_keys(keys, {SortKey::Parent});
  add_keys(keys, fields_);
  return keys;
}

SortKeys TableOptions::figures(bool children, bool has_guest_samples) const {
  SortKeys keys;
  if (children) keys.push_back(SortKey::OverheadChildren);
  keys.push_back(SortKey::Overhead);
  if (cpu_utilization_) add_keys(keys, {SortKey::OverheadKernel, SortKey::OverheadUser});
  if (cpu_utilization_ && has_guest_samples) {
    add_keys(keys, {SortKey::OverheadGuestKernel, SortKey::OverheadGuestUser});
  }
  if (sample_counts_) keys.push_back(SortKey::Samples);
  if (periods_) keys.push_back(SortKey::Period);
  return keys;
}

Grouping TableOptions::grouping(const Metadata& metadata) const {
  if (group_ == false) return Grouping::None;
  return group_ && !has_groups(metadata) ? Grouping::All : Grouping::AsRecorded;
}

}  // namespace kvmprof
