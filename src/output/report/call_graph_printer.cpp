#include "report/call_graph_printer.h"

#include <algorithm>

#include "kvmprof/base/text.h"
#include "kvmprof/output/report/columns.h"
#include "kvmprof/output/report/share_color.h"

namespace kvmprof::output {
namespace {

using Layout = analysis::CallGraphSettings::Layout;

constexpr std::string_view kGraphIndent = "            ";
constexpr std::string_view kOpenLevel = "|          ";
constexpr std::string_view kClosedLevel = "           ";

}  // namespace

CallGraphPrinter::CallGraphPrinter(const analysis::CallGraphSettings& settings,
                                   const analysis::Table& table, bool row_names_root, bool colored,
                                   resolve::Symbolizer& symbolizer, Output& out)
    : settings_(settings),
      table_(table),
      total_period_(table.totals.front().period),
      row_names_root_(row_names_root),
      colored_(colored && settings.value == analysis::CallGraphSettings::Value::Percent),
      symbolizer_(symbolizer),
      out_(out) {}

void CallGraphPrinter::print(const analysis::CallTree& tree, uint64_t row_period) {
  if (settings_.layout == Layout::Flat || settings_.layout == Layout::Folded) {
    print_chains(tree);
  } else {
    print_graph(tree, row_period);
  }
}

void CallGraphPrinter::print_graph(const analysis::CallTree& tree, uint64_t row_period) {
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

void CallGraphPrinter::print_fork(const analysis::CallTree& fork, uint64_t whole,
                                  std::string& margin) {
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

void CallGraphPrinter::print_chains(const analysis::CallTree& tree) {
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

void CallGraphPrinter::print_value(const analysis::Counts& counts, uint64_t whole) {
  const ShareColor color(percent(counts.period, whole), colored_, out_);
  print_call_value(counts, whole, settings_.value, out_);
}

void CallGraphPrinter::print_line(std::string_view margin, analysis::CallId call) {
  out_.put(margin);
  print_label(call);
  out_.put('\n');
}

void CallGraphPrinter::print_label(analysis::CallId call) {
  print_call(table_.distinct_calls[index_of(call)], settings_.key, symbolizer_, out_);
}

}  // namespace kvmprof::output
