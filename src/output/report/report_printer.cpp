#include "kvmprof/output/report/report_printer.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <ranges>

#include "kvmprof/analysis/details/branch_tally.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/header/header_printer.h"
#include "kvmprof/output/report/share_color.h"

#include "report/shown_rows.h"

namespace kvmprof::output {
namespace {

using analysis::SortKey;

constexpr size_t kLevelIndent = 3;

using Layout = analysis::CallGraphSettings::Layout;

constexpr std::string_view kGraphIndent = "            ";
constexpr std::string_view kOpenLevel = "|          ";
constexpr std::string_view kClosedLevel = "           ";

// Draws the call trees under a report's rows, as perf does.
class CallGraphPrinter {
 public:
  // With `row_names_root`, a tree's first call is the row's own function, and is not shown.
  CallGraphPrinter(const analysis::CallGraphSettings& settings, const analysis::Table& table,
                   bool row_names_root, bool colored, resolve::Symbolizer& symbolizer, Output& out)
      : settings_(settings),
        table_(table),
        total_period_(table.totals.front().period),
        row_names_root_(row_names_root),
        colored_(colored && settings.value == analysis::CallGraphSettings::Value::Percent),
        symbolizer_(symbolizer),
        out_(out) {}

  void print(const analysis::CallTree& tree, uint64_t row_period) {
    if (settings_.layout == Layout::Flat || settings_.layout == Layout::Folded) {
      print_chains(tree);
    } else {
      print_graph(tree, row_period);
    }
  }

 private:
  void print_graph(const analysis::CallTree& tree, uint64_t row_period) {
    const size_t start = out_.size();
    std::string margin(kGraphIndent);
    const analysis::CallTree* fork = &tree;
    // A trunk that carries the whole row needs no figure.
    if (tree.branches.size() == 1 && tree.branches.front().total.period == row_period) {
      fork = &tree.branches.front();
      std::span<const analysis::CallId> trunk = fork->calls.subspan(row_names_root_ ? 1 : 0);
      if (settings_.print_limit > 0)
        trunk = trunk.first(std::min(trunk.size(), settings_.print_limit));
      for (const analysis::CallId call : trunk) {
        if (margin == kGraphIndent) {
          out_.print("{0}|\n{0}---", margin);
          print_line("", call);
          margin += "   ";
        } else {
          print_line(margin, call);
        }
      }
    }
    print_fork(*fork, settings_.layout == Layout::Fractal ? row_period : total_period_, margin);
    if (out_.size() != start) out_.put('\n');
  }

  void print_fork(const analysis::CallTree& fork, uint64_t whole, std::string& margin) {
    const bool fractal = settings_.layout == Layout::Fractal;
    analysis::Counts rest{whole, fork.total.samples - fork.ending_here.samples};
    for (size_t printed = 0; const analysis::CallTree& branch : fork.branches) {
      rest.period -= branch.total.period;
      rest.samples -= branch.total.samples;
      const bool closes = &branch == &fork.branches.back() && !(fractal && rest.period > 0);
      out_.print("{0}{1}\n{0}{2}--", margin, kOpenLevel, closes ? ' ' : '|');
      print_value(branch.total, whole);
      out_.put("--");
      print_line("", branch.calls.front());

      margin += closes ? kClosedLevel : kOpenLevel;
      for (const analysis::CallId call : branch.calls.subspan(1)) print_line(margin, call);
      print_fork(branch, fractal ? branch.total.period - branch.ending_here.period : whole, margin);
      margin.resize(margin.size() - kOpenLevel.size());
      if (++printed == settings_.print_limit) break;
    }
    if (fractal && rest.period > 0 && rest.period != whole) {
      out_.print("{} --", margin);
      print_value(rest, whole);
      out_.put("--[...]\n");
    }
  }

  void print_chains(const analysis::CallTree& tree) {
    for (const analysis::CallChain& chain :
         analysis::list_call_chains(tree, settings_, total_period_)) {
      if (settings_.layout == Layout::Flat) {
        out_.put(kClosedLevel);
        print_value(chain.with_longer, total_period_);
        out_.put('\n');
        for (const analysis::CallId call : chain.calls) print_line("                ", call);
      } else {
        print_value(chain.counts, total_period_);
        for (char separator = ' '; const analysis::CallId call : chain.calls) {
          out_.put(std::exchange(separator, ';'));
          print_label(call);
        }
      }
      out_.put('\n');
    }
  }

  void print_value(const analysis::Counts& counts, uint64_t whole) {
    const ShareColor color(percent(counts.period, whole), colored_, out_);
    print_call_value(counts, whole, settings_.value, out_);
  }

  void print_line(std::string_view margin, analysis::CallId call) {
    out_.put(margin);
    print_label(call);
    out_.put('\n');
  }

  void print_label(analysis::CallId call) {
    print_call(table_.distinct_calls[call], settings_.key, symbolizer_, out_);
  }

  const analysis::CallGraphSettings& settings_;
  const analysis::Table& table_;
  uint64_t total_period_;
  bool row_names_root_;
  bool colored_;
  resolve::Symbolizer& symbolizer_;
  Output& out_;
};

// The headings and rows of one table, flat or as a hierarchy, with what stands under each row.
class TablePrinter {
 public:
  TablePrinter(const analysis::Table& table, const ReportSettings& settings, bool row_names_root,
               resolve::SymbolStore& store, Output& out)
      : table_(table),
        settings_(settings),
        graphs_(settings.call_graph, table, row_names_root, settings.columns.colored,
                store.symbolizer(), out),
        shown_(table, settings, store),
        out_(out) {
    for (Column& column : make_columns(table, settings.columns, store)) {
      (settings.hierarchy && !column.key.is_metric() ? levels_ : columns_)
          .push_back(std::move(column));
    }
  }

  void print() {
    if (!settings_.quiet)
      levels_.empty() ? print_headings(columns_, settings_.columns.separator, out_)
                      : print_hierarchy_headings();
    print_rows(table_.rows, 0);
    out_.put("\n\n");
  }

 private:
  void print_hierarchy_headings() {
    out_.put("# ");
    const size_t start = out_.size();
    out_.repeat(' ', hierarchy_indent());
    for (const Column& column : columns_) {
      column.print_heading(out_);
      out_.put("  ");
    }
    const size_t figures_width = out_.size() - start - 2;
    const auto heading = [](const Column& level) { return trim(level.heading); };
    const std::string keys = join(std::views::transform(levels_, heading), " / ");
    out_.print("{}\n# {:.<{}}  {:.<{}}\n#\n", keys, "", figures_width, "", keys.size());
  }

  void print_rows(std::span<const analysis::Row> rows, size_t level) {
    shown_.for_each(rows, [&](const analysis::Row& row, const analysis::CallTree& tree) {
      print_row(row, tree, level);
    });
  }

  void print_row(const analysis::Row& row, const analysis::CallTree& tree, size_t level) {
    out_.repeat(' ', level * kLevelIndent);
    print_cells(row, columns_, out_, settings_.columns.separator);
    if (!levels_.empty()) {
      out_.repeat(' ', hierarchy_indent());
      print_cells(row, std::span(levels_).subspan(level, 1), out_);
    }
    out_.put('\n');
    print_samples(row);
    if (!row.stacks().empty()) graphs_.print(tree, row.leader.with_children);
    out_.flush_if_full();
    print_rows(row.below(), level + 1);
  }

  void print_samples(const analysis::Row& row) {
    for (const analysis::SampleMark& sample : row.samples()) {
      out_.put("            sample at ");
      analysis::print_time(sample.time, settings_.columns.style.nanoseconds, out_);
      out_.print("  tid {}", sample.tid);
      if (sample.cpu >= 0) out_.print("  cpu {}", sample.cpu);
      out_.put('\n');
    }
  }

  size_t hierarchy_indent() const { return (levels_.size() - 1) * kLevelIndent; }

  const analysis::Table& table_;
  const ReportSettings& settings_;
  std::vector<Column> columns_;
  std::vector<Column> levels_;  // in a hierarchy the keys, and then `columns_` has only figures
  CallGraphPrinter graphs_;
  ShownRows shown_;
  Output& out_;
};

// The one value that the filter holds a key to, if any. A symbol's address is no such value.
const std::string* fixed_value(SortKey key, const analysis::FilterSettings& filter) {
  if (key.is_metric() || !key.dimension->listed_in) return nullptr;
  const std::vector<std::string>& values = filter.*key.dimension->listed_in;
  if (values.size() != 1) return nullptr;
  return key == analysis::dimensions::kSymbol && parse_hex(values.front()) ? nullptr
                                                                           : values.data();
}

void print_total(const analysis::Table& table, const ReportSettings& settings,
                 const analysis::FilterSettings& filter, Output& out) {
  if (settings.order_of_accesses) {
    out.print("# Total weight : {}\n# Sort order   : {}\n", table.total().period,
              printable(*settings.order_of_accesses));
  } else {
    out.print("# Event count (approx.): {}\n", table.total().period);
  }
  for (const int socket : filter.sockets) out.print("# Processor Socket: {}\n", socket);
  out.put("#\n");
}

// "917 ", "4K": cut, not rounded.
std::string abbreviated(uint64_t count) {
  std::string_view units = " KMG";
  for (; count > 1000 && units.size() > 1; count /= 1000) units.remove_prefix(1);
  return fmt::format("{}{}", count, units.front());
}

}  // namespace

std::string name_events(const std::vector<size_t>& events, const perfdata::Metadata& metadata) {
  const auto names = std::views::transform(
      events, [&](size_t event) { return printable(metadata.events[event].name); });
  const perfdata::Event& leader = metadata.events[events.front()];
  if (names.size() == 1 || leader.group_size != names.size()) return join(names, ", ");
  return fmt::format("{} {{ {} }}",
                     leader.group_name.empty() ? "anon group" : printable(leader.group_name),
                     join(names, ", "));
}

std::string describe_samples(const analysis::Table& table, const perfdata::Metadata& metadata) {
  const bool is_group =
      table.events.size() > 1 || metadata.events[table.events.front()].group_size > 1;
  return fmt::format("Samples: {} of event{} '{}'", abbreviated(table.total().samples),
                     is_group ? "s" : "", name_events(table.events, metadata));
}

void print_branch_kinds(const analysis::BranchTally& tally, Output& out) {
  if (tally.classified == 0) return;
  out.put("#\n# Branch Statistics:\n#\n");
  for (const auto& counts : {tally.directions(), tally.crossings(), tally.kinds()}) {
    for (const auto& [name, count] : counts)
      out.print("{:>8}: {:5.1f}%\n", name, percent(count, tally.classified));
  }
}

analysis::SortKeys varying_keys(analysis::SortKeys keys, const analysis::FilterSettings& filter) {
  const auto varies = [&](SortKey key) { return key.dimension && !fixed_value(key, filter); };
  if (std::ranges::any_of(keys, varies))
    std::erase_if(keys, [&](SortKey key) { return fixed_value(key, filter); });
  return keys;
}

void print_report(const std::vector<analysis::Table>& tables, ReportSettings settings,
                  const analysis::FilterSettings& filter, resolve::SymbolStore& store,
                  Output& out) {
  const analysis::SortKeys keys = settings.columns.columns;
  const auto first_key = std::ranges::find_if_not(keys, &SortKey::is_metric);
  const bool row_names_root =
      first_key != keys.end() && *first_key == analysis::dimensions::kSymbol &&
      settings.call_graph.key == analysis::CallGraphSettings::Key::Function &&
      settings.call_graph.order == analysis::CallGraphSettings::Order::Callee;
  if (!settings.hierarchy) settings.columns.columns = varying_keys(keys, filter);
  if (!settings.quiet && !settings.after_header) print_header_hint(out);
  for (const SortKey key : keys) {
    if (has(settings.columns.columns, key)) continue;
    out.print("# {}: {}\n", key.dimension->name, printable(*fixed_value(key, filter)));
  }
  if (!settings.quiet) out.print("#\n# Total Lost Samples: {}\n#\n", store.lost_samples());
  for (const resolve::RecordedVm* vm : store.vms()) {
    if (!vm->guessed_stacks || settings.quiet) continue;
    out.print("# The stacks of {} were found by scanning: they are guesses.\n#\n", vm->label);
  }
  const std::string slices =
      filter.times.text().empty() ? "" : fmt::format(" (time slices: {})", filter.times.text());
  for (const analysis::Table& table : tables) {
    if (!settings.quiet) {
      const perfdata::Attr& attr = store.metadata().events[table.events.front()].attr;
      const bool borrows = settings.lends_stacks && !attr.samples(PERF_SAMPLE_CALLCHAIN);
      out.print("# {}{}{}\n", describe_samples(table, store.metadata()),
                borrows ? ", show reference callgraph" : "", slices);
      print_total(table, settings, filter, out);
    }
    TablePrinter(table, settings, row_names_root, store, out).print();
  }
}

}  // namespace kvmprof::output
