#include "kvmprof/output/report/columns.h"

#include <absl/strings/str_replace.h>

#include "kvmprof/base/text.h"
#include "kvmprof/output/report/share_color.h"

namespace kvmprof::output {
namespace {

constexpr size_t kPercentWidth = 8;
constexpr size_t kCountWidth = 12;

// A group has a figure for each of its events under one heading.
Column metric_column(const analysis::Metric& metric, size_t width, const analysis::Table& table,
                     const ColumnSettings& settings) {
  const bool is_count = metric.is_count;
  const bool is_self = &metric == &analysis::metrics::kOverhead &&
                       has(settings.columns, analysis::metrics::kChildren);
  const std::string_view heading = is_self ? "Self" : metric.heading;
  if (width == 0) width = is_count ? kCountWidth : std::max(kPercentWidth, heading.size());
  const size_t digits =
      settings.separator.empty() ? width - std::min<size_t>(width, is_count ? 1 : 2) : 0;
  // Only a cell that fills its column may have colour, since padding counts bytes.
  const bool colored = settings.colored && !is_count && settings.separator.empty();
  const auto print = [&table, &metric, digits, colored](const analysis::Row& row, TextBuffer& out) {
    for (size_t member = 0; member < table.events.size(); ++member) {
      const uint64_t figure = metric.of(row.share(member));
      const double share = percent(figure, table.totals[member].period);
      const ShareColor color(share, colored, out);
      out.put(' ');
      metric.is_count ? out.decimal(figure, digits)
                      : out.print("{:{}.2f}%", share, std::max<size_t>(digits, 1));
    }
  };
  return {metric, std::string(heading), width * table.events.size(), print};
}

size_t widest_cell(const analysis::Dimension& dimension, std::span<const analysis::Row> rows,
                   analysis::CellStyle style, resolve::SymbolStore& store) {
  TextBuffer text;
  size_t width = 0;
  for (size_t index = 0; index < rows.size(); ++index) {
    analysis::prefetch_code(rows.subspan(index), store.symbolizer());
    const analysis::Row& row = rows[index];
    const analysis::Cell cell{row, dimension, store, style};
    text.clear();
    dimension.print(cell, text);
    width = std::max({width, dimension.room ? dimension.room(cell, text.size()) : text.size(),
                      widest_cell(dimension, row.below(), style, store)});
  }
  return width;
}

Column dimension_column(const analysis::Dimension& dimension, size_t width,
                        const analysis::Table& table, analysis::CellStyle style,
                        resolve::SymbolStore& store) {
  const size_t least =
      dimension.least_width ? dimension.least_width(style) : dimension.heading.size();
  if (width == 0) width = std::max(least, widest_cell(dimension, table.rows, style, store));
  const auto print = [&dimension, &store, width, style, text = std::make_shared<TextBuffer>()](
                         const analysis::Row& row, TextBuffer& out) {
    text->clear();
    dimension.print({row, dimension, store, style}, *text);
    // Cutting may split a character.
    text->size() > width ? out.put(printable(text->text().substr(0, width)))
                         : out.put(text->text());
  };
  return {dimension, std::string(dimension.heading.substr(0, width)), width, print};
}

// A separator must not turn up inside a cell.
void print_separated_cell(const analysis::Row& row, const Column& column,
                          std::string_view separator, TextBuffer& out) {
  if (column.key.is_metric()) return column.print(row, out);
  TextBuffer cell;
  column.print(row, cell);
  out.put(absl::StrReplaceAll(std::string(cell.text()), {{std::string(separator), "."}}));
}

}  // namespace

std::vector<Column> make_columns(const analysis::Table& table, const ColumnSettings& settings,
                                 resolve::SymbolStore& store) {
  std::vector<Column> columns;
  for (const analysis::SortKey key : settings.columns) {
    const size_t width =
        columns.size() < settings.widths.size() ? settings.widths[columns.size()] : 0;
    columns.push_back(key.is_metric()
                          ? metric_column(*key.metric, width, table, settings)
                          : dimension_column(*key.dimension, width, table, settings.style, store));
  }
  return columns;
}

void print_cells(const analysis::Row& row, std::span<const Column> columns, TextBuffer& out,
                 std::string_view separator) {
  for (const Column& column : columns) {
    if (separator.empty()) {
      out.put("  ");
    } else if (&column != &columns.front()) {
      out.put(separator);
    }
    const size_t start = out.size();
    separator.empty() ? column.print(row, out) : print_separated_cell(row, column, separator, out);
    if (&column == &columns.back() && column.key.dimension && column.key.dimension->ragged) break;
    out.repeat(' ', column.width - std::min(column.width, out.size() - start));
  }
}

void print_call(const analysis::Call& call, analysis::CallGraphSettings::Key key,
                resolve::Symbolizer& symbolizer, TextBuffer& out) {
  const resolve::Function& function = symbolizer.function(call.function);
  if (!function.has_label()) {
    if (function.start != 0) out.put("0x");
    out.hex(function.start);
  } else {
    out.put(symbolizer.name(call.function));
    if (key != analysis::CallGraphSettings::Key::Function) {
      const auto [file, line_or_offset] = call.position;
      file ? out.print(" {}:{}", *file, line_or_offset) : out.print(" +{}", line_or_offset);
    }
    if (function.inlined) out.put(" (inlined)");
  }
  if (call.remark) out.put(*call.remark);
}

void print_call_value(const analysis::Counts& counts, uint64_t whole,
                      analysis::CallGraphSettings::Value value, TextBuffer& out) {
  using enum analysis::CallGraphSettings::Value;
  if (value == Percent) return out.print("{:.2f}%", percent(counts.period, whole));
  out.decimal(value == Period ? counts.period : counts.samples);
}

}  // namespace kvmprof::output
