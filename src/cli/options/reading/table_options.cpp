#include "options/reading/table_options.h"

#include <linux/perf_event.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

using Grouping = analysis::HistogramSettings::Grouping;
using Layout = analysis::CallGraphSettings::Layout;

constexpr uint64_t kWidestColumn = 4096;

bool has_groups(const perfdata::Metadata& metadata) {
  return std::ranges::any_of(metadata.events,
                             [](const perfdata::Event& event) { return event.group_size > 1; });
}

bool any_event_samples(const perfdata::Metadata& metadata, uint64_t bits) {
  return std::ranges::any_of(
      metadata.events, [&](const perfdata::Event& event) { return event.attr.samples(bits); });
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
        sort_ = analysis::parse_sort_keys(text, default_keys());
        sort_adds_ = text.starts_with('+');
      });
  options.value(fields_option, "LIST",
                "the columns: any key, and overhead, overhead_children, overhead_sys, overhead_us, "
                "overhead_guest_sys, overhead_guest_us, sample, period",
                [this](std::string_view text) {
                  fields_ = analysis::parse_sort_keys(text, {});
                  fields_add_ = text.starts_with('+') || fields_.empty();
                });
  options.flag("-n,--show-nr-samples", "add a column of sample counts", sample_counts_);
  options.flag("--show-total-period", "add a column of summed periods", periods_);
  options.flag("--show-cpu-utilization", "split the overhead into kernel and user, host and guest",
               cpu_utilization_);
  options.flag("--children", "count a function's callees towards it (default with stacks)",
               children_);
  options.flag("--hierarchy", "nest the rows by their keys", histogram_.hierarchy);
  declare_percentage(options, histogram_.relative);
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
  options.words(
      "-g,--call-graph", "STYLE",
      "how to draw call graphs: {}, a threshold and a print limit (default: graph,0.5,caller)",
      CallGraphChoice::words(), [this](std::string_view text) { call_graph_.parse(text); },
      Options::Value::Optional);
  options.flag("-G,--inverted", "draw call graphs from the callers down", [this](bool on) {
    call_graph_.order = on ? analysis::CallGraphSettings::Order::Caller
                           : analysis::CallGraphSettings::Order::Callee;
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
  options.value("--time-quantum", "TIME",
                "the length of a slice for the key 'time' (default: 100ms)",
                [this](std::string_view text) {
                  profile_.time_quantum = analysis::parse_time_quantum(text);
                });
  options.flag("--ns", "print times to the nanosecond", report_.columns.nanoseconds);
  options.value("--samples", "N", "keep N random samples of each row",
                [this](std::string_view text) {
                  profile_.samples_per_row = integer_value(text, 0, UINT32_MAX);
                });
}

void TableOptions::check(const perfdata::Metadata& metadata) const {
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
  if (analysis::has(sort_keys(false), analysis::SortKey::Parent) &&
      !any_event_samples(metadata, PERF_SAMPLE_CALLCHAIN)) {
    fail("the key 'parent' needs stacks, which this recording lacks; record with -g");
  }
}

bool TableOptions::needs_stacks() const {
  return call_graph_.settings.layout != Layout::None || children_.value_or(true) ||
         analysis::has(sort_keys(false), analysis::SortKey::Parent);
}

analysis::ProfileSettings TableOptions::profile_settings() const {
  analysis::ProfileSettings settings = profile_;
  settings.keys = sort_keys(false);
  return settings;
}

// As in perf, a field that is no sort key sorts after those that are, and the other way round.
TableOptions::Plan TableOptions::plan(const perfdata::Metadata& metadata, bool has_guest_samples,
                                      const Context& context) const {
  Plan plan{histogram_, report_};
  analysis::HistogramSettings& histogram = plan.histogram;
  const bool has_stacks = any_event_samples(metadata, PERF_SAMPLE_CALLCHAIN);
  const bool counts_children = has_stacks && children_.value_or(true);
  histogram.children = counts_children && !histogram.hierarchy;
  histogram.call_graph = call_graph_.settings_for(counts_children);
  if (!has_stacks) histogram.call_graph.layout = Layout::None;
  histogram.grouping = grouping(metadata);
  histogram.group_sort_index = group_sort_index_.value_or(0);

  const analysis::SortKeys keys = sort_keys(has_guest_samples && !context.kvm);
  std::ranges::remove_copy_if(keys, std::back_inserter(histogram.keys), analysis::is_figure);
  if (fields_add_ && !analysis::has(keys, analysis::SortKey::Overhead)) {
    if (histogram.children) histogram.order.push_back(analysis::SortKey::OverheadChildren);
    histogram.order.push_back(analysis::SortKey::Overhead);
  }
  analysis::add_keys(histogram.order, keys);

  analysis::SortKeys& columns = plan.report.columns.columns;
  if (fields_add_) columns = figures(histogram.children, has_guest_samples);
  analysis::add_keys(columns, fields_);
  analysis::add_keys(columns, keys);
  if (!histogram.children) {
    std::erase(columns, analysis::SortKey::OverheadChildren);
    std::erase(histogram.order, analysis::SortKey::OverheadChildren);
  }
  if (columns.empty()) columns = {analysis::SortKey::Overhead};
  plan.report.columns.verbose = histogram.verbose;
  plan.report.columns.colored = context.colored;
  plan.report.hierarchy = histogram.hierarchy;
  plan.report.call_graph = histogram.call_graph;
  return plan;
}

analysis::SortKeys TableOptions::sort_keys(bool with_vm) const {
  analysis::SortKeys keys = sort_.value_or(fields_add_ ? default_keys() : analysis::SortKeys());
  const bool has_defaults = sort_ ? sort_adds_ : fields_add_;
  if (with_vm && has_defaults && !analysis::has(keys, analysis::SortKey::Vm))
    keys.insert(keys.begin(), analysis::SortKey::Vm);
  if (parent_chosen_) analysis::add_keys(keys, {analysis::SortKey::Parent});
  analysis::add_keys(keys, fields_);
  return keys;
}

analysis::SortKeys TableOptions::figures(bool children, bool has_guest_samples) const {
  analysis::SortKeys keys;
  if (children) keys.push_back(analysis::SortKey::OverheadChildren);
  keys.push_back(analysis::SortKey::Overhead);
  if (cpu_utilization_)
    analysis::add_keys(keys, {analysis::SortKey::OverheadKernel, analysis::SortKey::OverheadUser});
  if (cpu_utilization_ && has_guest_samples) {
    analysis::add_keys(
        keys, {analysis::SortKey::OverheadGuestKernel, analysis::SortKey::OverheadGuestUser});
  }
  if (sample_counts_) keys.push_back(analysis::SortKey::Samples);
  if (periods_) keys.push_back(analysis::SortKey::Period);
  return keys;
}

Grouping TableOptions::grouping(const perfdata::Metadata& metadata) const {
  if (group_ == false) return Grouping::None;
  return group_ && !has_groups(metadata) ? Grouping::All : Grouping::AsRecorded;
}

}  // namespace kvmprof::cli
