#include "report/table_printer.h"

#include <algorithm>

#include "kvmprof/base/text.h"

namespace kvmprof::output {
namespace {

constexpr size_t kLevelIndent = 3;

}  // namespace

TablePrinter::TablePrinter(const analysis::Table& table, const ReportSettings& settings,
                           bool row_names_root, resolve::SymbolStore& store, Output& out)
    : table_(table),
      settings_(settings),
      graphs_(settings.call_graph, table, row_names_root, settings.columns.colored,
              store.symbolizer(), out),
      workers_(store.workers()),
      out_(out) {
  for (Column& column : make_columns(table, settings.columns, store)) {
    (settings.hierarchy && !column.key.is_metric() ? levels_ : columns_)
        .push_back(std::move(column));
  }
}

void TablePrinter::print() {
  if (!settings_.quiet) levels_.empty() ? print_headings() : print_hierarchy_headings();
  print_rows(table_.rows, 0);
  out_.put("\n\n");
}

void TablePrinter::print_headings() {
  const std::string& separator = settings_.columns.separator;
  for (const Column& column : columns_) {
    out_.put(&column == &columns_.front() ? "# " : separator.empty() ? "  " : separator.c_str());
    column.print_heading(out_);
  }
  if (!separator.empty()) return out_.put('\n');
  for (const Column& column : columns_) {
    out_.put(&column == &columns_.front() ? "\n# " : "  ");
    out_.repeat('.', column.width);
  }
  out_.put("\n#\n");
}

void TablePrinter::print_hierarchy_headings() {
  out_.put("# ");
  const size_t start = out_.size();
  out_.repeat(' ', hierarchy_indent());
  for (const Column& column : columns_) {
    column.print_heading(out_);
    out_.put("  ");
  }
  const size_t figures_width = out_.size() - start - 2;
  std::vector<std::string_view> headings;
  headings.reserve(levels_.size());
  for (const Column& level : levels_) headings.push_back(trim(level.heading));
  const std::string keys = join(headings, " / ");
  out_.print("{}\n# {:.<{}}  {:.<{}}\n#\n", keys, "", figures_width, "", keys.size());
}

void TablePrinter::print_rows(std::span<const analysis::Row> rows, size_t level) {
  constexpr size_t kRowsAtOnce = 256;
  while (!rows.empty()) {
    const std::span<const analysis::Row> some = rows.first(std::min(rows.size(), kRowsAtOnce));
    rows = rows.subspan(some.size());
    std::vector<analysis::CallTree> trees(some.size());
    workers_.for_each(table_.stacks.empty() ? 0 : some.size(), [&](size_t index, size_t) {
      if (is_shown(some[index])) trees[index] = table_.call_tree(some[index], settings_.call_graph);
    });
    for (size_t index = 0; index < some.size(); ++index) {
      if (is_shown(some[index])) print_row(some[index], trees[index], level);
    }
  }
}

void TablePrinter::print_row(const analysis::Row& row, const analysis::CallTree& tree,
                             size_t level) {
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

bool TablePrinter::is_shown(const analysis::Row& row) const {
  return table_.percent_of(row) >= settings_.percent_limit;
}

void TablePrinter::print_samples(const analysis::Row& row) {
  for (const analysis::SampleMark& sample : row.samples()) {
    out_.put("            sample at ");
    analysis::print_time(sample.time, settings_.columns.style.nanoseconds, out_);
    out_.print("  tid {}", sample.tid);
    if (sample.cpu >= 0) out_.print("  cpu {}", sample.cpu);
    out_.put('\n');
  }
}

size_t TablePrinter::hierarchy_indent() const { return (levels_.size() - 1) * kLevelIndent; }

}  // namespace kvmprof::output
