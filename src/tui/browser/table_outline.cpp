#include "browser/table_outline.h"

#include <algorithm>

#include "kvmprof/base/text.h"

namespace kvmprof::tui {
namespace {

using analysis::Row;
using Layout = analysis::CallGraphSettings::Layout;

constexpr int kIndent = 3;

std::string cells_text(const Row& row, std::span<const output::Column> columns) {
  TextBuffer text;
  output::print_cells(row, columns, text);
  return std::string(text.text());
}

uint64_t hash_of_text(std::string_view text) { return std::hash<std::string_view>()(text); }

}  // namespace

// One call of a run. As in perf, the first folds the others, and the last folds the branches.
class TableOutline::CallNode : public OutlineNode {
 public:
  struct Run {
    std::span<const analysis::CallId> calls;
    analysis::Counts counts;
    uint64_t whole = 0;  // of which its figure is a share
    bool has_figure = true;
    const analysis::CallTree* fork = nullptr;  // what follows it
  };

  CallNode(const TableOutline& outline, const OutlineNode& row, Run run, size_t step, int indent)
      : outline_(outline), row_(row), run_(run), step_(step), indent_(indent) {}

  static Nodes make_branches(const TableOutline& outline, const OutlineNode& row,
                             const analysis::CallTree& fork, uint64_t period, int indent) {
    const analysis::CallGraphSettings& settings = outline.settings_.call_graph;
    const uint64_t whole = settings.layout == Layout::Fractal
                               ? period - fork.ending_here.period
                               : outline.table_.totals.front().period;
    Nodes nodes;
    for (const analysis::CallTree& branch : fork.branches) {
      const Run run{branch.calls, branch.total, whole, branch.total.period != period, &branch};
      nodes.push_back(std::make_unique<CallNode>(outline, row, run, 0, indent));
      if (nodes.size() == settings.print_limit) break;
    }
    return nodes;
  }

  Text text() const override {
    Text text{.indent = indent_, .label = fmt::format(" {}", outline_.label_of(run_.calls[step_]))};
    if (step_ == 0 && run_.has_figure) {
      text.figures = outline_.figure_of(run_.counts, run_.whole);
      text.share = percent(run_.counts.period, run_.whole);
    }
    if (!is_folded()) return text;
    for (const analysis::CallId call : run_.calls.subspan(1))
      text.label.append(1, ';').append(outline_.label_of(call));
    return text;
  }

  uint64_t identity() const override {
    // Whole stacks are siblings even when they start alike.
    uint64_t hash = step_;
    for (const analysis::CallId id : run_.fork ? run_.calls.subspan(step_, 1) : run_.calls)
      hash = hash_of(hash, hash_of_text(outline_.label_of(id)));
    return hash;
  }

  Subject subject() const override {
    Subject subject = row_.subject();
    subject.function = outline_.table_.distinct_calls[run_.calls[step_]].function;
    return subject;
  }

  bool is_row() const override { return false; }

 private:
  bool is_folded() const { return outline_.settings_.call_graph.layout == Layout::Folded; }
  bool is_last() const { return step_ + 1 == run_.calls.size(); }

  bool may_have_below() const override {
    return is_last() ? run_.fork && !run_.fork->branches.empty() : step_ == 0 && !is_folded();
  }

  Nodes make_below() override {
    if (is_last())
      return make_branches(outline_, row_, *run_.fork, run_.counts.period, indent_ + kIndent);
    Nodes nodes;
    for (size_t step = 1; step < run_.calls.size(); ++step)
      nodes.push_back(std::make_unique<CallNode>(outline_, row_, run_, step, indent_ + kIndent));
    return nodes;
  }

  const TableOutline& outline_;
  const OutlineNode& row_;
  Run run_;
  size_t step_;
  int indent_;
};

class TableOutline::RowNode : public OutlineNode {
 public:
  RowNode(const TableOutline& outline, const Row& row, size_t level)
      : outline_(outline), row_(row), level_(level) {}

  Text text() const override {
    Text text{.indent = indent(),
              .figures = cells_text(row_, outline_.figures_),
              .label = cells_text(row_, outline_.columns_after_figures(level_)),
              .share = outline_.table_.percent_of(row_)};
    (text.figures.empty() ? text.label : text.figures).erase(0, 1);
    return text;
  }

  uint64_t identity() const override {
    TextBuffer keys;
    for (const output::Column& column : outline_.columns_after_figures(level_)) {
      if (!column.key.is_metric()) column.print(row_, keys);
    }
    return hash_of_text(keys.text());
  }

  Subject subject() const override {
    Subject subject{.row = &row_};
    std::span<const output::Column> columns = outline_.others_;
    if (outline_.settings_.hierarchy) columns = columns.first(std::min(columns.size(), level_ + 1));
    for (const output::Column& column : columns) subject.keys.push_back(column.key);
    if (analysis::has(subject.keys, analysis::dimensions::kSymbol))
      subject.function = row_.location->function;
    return subject;
  }

  bool is_row() const override { return true; }

 private:
  struct Graph {
    analysis::CallTree tree;
    std::vector<analysis::CallChain> chains;
  };

  int indent() const { return static_cast<int>(level_) * kIndent; }

  bool may_have_below() const override {
    const analysis::CallGraphSettings& settings = outline_.settings_.call_graph;
    return !row_.below().empty() || (!row_.stacks().empty() && row_.depth > 0 &&
                                     (settings.layout == Layout::Fractal ||
                                      outline_.table_.percent_of(row_) >= settings.threshold));
  }

  Nodes make_below() override {
    if (!row_.below().empty()) return outline_.make_row_nodes(row_.below(), level_ + 1);
    const analysis::CallGraphSettings& settings = outline_.settings_.call_graph;
    analysis::CallTreeBuilder builder = outline_.table_.tree_builder(settings);
    graph_ = std::make_unique<Graph>(outline_.table_.call_tree(row_, builder));
    if (settings.layout == Layout::Flat || settings.layout == Layout::Folded) return make_chains();
    return CallNode::make_branches(outline_, *this, graph_->tree, row_.leader.with_children,
                                   indent() + kIndent);
  }

  Nodes make_chains() {
    const uint64_t whole = outline_.table_.totals.front().period;
    graph_->chains = analysis::list_call_chains(graph_->tree, outline_.settings_.call_graph, whole);
    Nodes nodes;
    for (const analysis::CallChain& chain : graph_->chains) {
      const CallNode::Run run{chain.calls, chain.counts, whole};
      nodes.push_back(std::make_unique<CallNode>(outline_, *this, run, 0, indent() + kIndent));
    }
    return nodes;
  }

  const TableOutline& outline_;
  const Row& row_;
  size_t level_;
  std::unique_ptr<Graph> graph_;  // which the nodes below refer to
};

TableOutline::TableOutline(const analysis::Table& table, output::ReportSettings settings,
                           std::string filter, resolve::SymbolStore& store)
    : table_(table),
      settings_(std::move(settings)),
      filter_(std::move(filter)),
      symbolizer_(store.symbolizer()),
      has_symbols_(analysis::has(settings_.columns.columns, analysis::dimensions::kSymbol)) {
  settings_.columns.separator.clear();
  for (output::Column& column : output::make_columns(table, settings_.columns, store)) {
    const bool leads = column.key.is_metric() && (settings_.hierarchy || others_.empty());
    (leads ? figures_ : others_).push_back(std::move(column));
  }
}

std::string TableOutline::heading() const {
  TextBuffer text;
  for (const output::Column& column : figures_) {
    text.put("  ");
    column.print_heading(text);
  }
  for (const output::Column& column : others_) {
    text.put(settings_.hierarchy && &column != &others_.front() ? " / " : "  ");
    settings_.hierarchy ? text.put(column.heading) : column.print_heading(text);
  }
  return std::string(text.text());
}

OutlineNode::Nodes TableOutline::make_row_nodes(std::span<const Row> rows, size_t level) const {
  OutlineNode::Nodes nodes;
  for (const Row& row : rows) {
    if (table_.percent_of(row) >= settings_.percent_limit && passes_filter(row))
      nodes.push_back(std::make_unique<RowNode>(*this, row, level));
  }
  return nodes;
}

std::vector<const Row*> TableOutline::selected_rows() const {
  std::vector<const Row*> selected;
  gather_selected(table_.rows, selected);
  return selected;
}

void TableOutline::gather_selected(std::span<const Row> rows,
                                   std::vector<const Row*>& selected) const {
  for (const Row& row : rows) {
    if (row.below().empty() && passes_filter(row)) selected.push_back(&row);
    gather_selected(row.below(), selected);
  }
}

std::span<const output::Column> TableOutline::columns_after_figures(size_t level) const {
  const std::span<const output::Column> columns = others_;
  return settings_.hierarchy && level < columns.size() ? columns.subspan(level, 1) : columns;
}

bool TableOutline::passes_filter(const Row& row) const {
  if (filter_.empty()) return true;
  if (!row.below().empty()) {
    return std::ranges::any_of(row.below(), [&](const Row& lower) { return passes_filter(lower); });
  }
  if (has_symbols_)
    return symbolizer_.name(row.location->function).find(filter_) != std::string::npos;
  return cells_text(row, others_).find(filter_) != std::string::npos;
}

std::string TableOutline::label_of(analysis::CallId call) const {
  TextBuffer text;
  output::print_call(table_.distinct_calls[call], settings_.call_graph.key, symbolizer_, text);
  return std::string(text.text());
}

std::string TableOutline::figure_of(const analysis::Counts& counts, uint64_t whole) const {
  TextBuffer text;
  text.put(' ');
  output::print_call_value(counts, whole, settings_.call_graph.value, text);
  return std::string(text.text());
}

}  // namespace kvmprof::tui
