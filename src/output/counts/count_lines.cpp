#include "counts/count_lines.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "kvmprof/analysis/counts/derived_figures.h"
#include "kvmprof/base/text.h"

namespace kvmprof::output {
namespace {

using analysis::Aggregation;
using analysis::CountBlock;
using analysis::CountRow;
using analysis::DerivedFigure;

constexpr size_t kAmountWidth = 18;
constexpr size_t kEventWidth = 32;
constexpr size_t kUncountedEventWidth = 25;
constexpr size_t kFigureWidth = 35;
constexpr size_t kFurtherFigureIndent = 49;

std::string_view why_uncounted(const CountRow& row) {
  return row.is_supported ? "<not counted>" : "<not supported>";
}

int decimals_of(const CountRow& row) { return std::floor(row.scale) == row.scale ? 0 : 2; }

double running_share(const CountRow& row) {
  return row.raw.running == row.raw.enabled ? 100 : percent(row.raw.running, row.raw.enabled);
}

std::string grouped_amount(const CountRow& row, const NumberMarks& marks) {
  std::string text = decimal_text(row.amount, 0, decimals_of(row), marks);
  size_t columns = text.size();
  for (size_t end = std::min(text.find(marks.point), text.size());
       end > 3 && !marks.thousands.empty(); end -= 3, ++columns) {
    text.insert(end - 3, marks.thousands);
  }
  return std::string(kAmountWidth - std::min(columns, kAmountWidth), ' ') + text;
}

int decimals_of(const DerivedFigure& figure) {
  using enum DerivedFigure::Kind;
  return figure.kind == Ratio || figure.kind == Share ? 2 : 3;
}

std::string figure_text(const DerivedFigure& figure, const NumberMarks& marks) {
  using enum DerivedFigure::Kind;
  const int decimals = decimals_of(figure);
  const std::string_view suffix = figure.kind == Ratio       ? " "
                                  : figure.kind == Share     ? "%"
                                  : figure.kind == FineShare ? " %"
                                                             : "";
  return fmt::format(" # {}{} {}",
                     decimal_text(figure.value, decimals == 2 ? 7 : 8, decimals, marks), suffix,
                     figure.unit);
}

bool is_group_of_cpus(Aggregation aggregation) {
  using enum Aggregation;
  return aggregation == Core || aggregation == Die || aggregation == Socket || aggregation == Node;
}

// A name that a process chose must not add a field.
std::string separated_name(std::string_view name, std::string_view separator) {
  std::string text = printable(name);
  const std::string escaped = fmt::format("\\x{:02x}", static_cast<uint8_t>(separator.front()));
  for (size_t at = text.find(separator); at != std::string::npos;
       at = text.find(separator, at + escaped.size())) {
    text.replace(at, 1, escaped);
  }
  return text;
}

std::string json_member(std::string_view key, std::string_view text) {
  return fmt::format("\"{}\" : {}", key, nlohmann::json(printable(text)).dump());
}

}  // namespace

std::string decimal_text(double value, size_t width, int decimals, const NumberMarks& marks) {
  std::string text = fmt::format("{:{}.{}f}", value, std::max<size_t>(width, 1), decimals);
  if (const size_t at = text.find('.'); at != std::string::npos) text.replace(at, 1, marks.point);
  return text;
}

std::string deviation_text(double percent, const NumberMarks& marks) {
  return percent == 0 ? "" : fmt::format("  ( +-{}% )", decimal_text(percent, 6, 2, marks));
}

size_t unit_width_of(const analysis::CountTable& table) {
  size_t width = std::string_view("unit").size();
  for (const CountBlock& block : table.blocks) {
    for (const CountRow& row : block.rows) width = std::max(width, row.unit.size());
  }
  return width;
}

CountLines::CountLines(const CountLayout& layout, const analysis::CountTable& table,
                       std::string prefix, TextBuffer& out)
    : layout_(layout),
      table_(table),
      prefix_(std::move(prefix)),
      out_(out),
      unit_width_(unit_width_of(table)) {}

void CountLines::print_all() {
  if (layout_.aggregation == Aggregation::Cpu || layout_.aggregation == Aggregation::Thread)
    return print_by_event();
  for (const CountBlock& block : table_.blocks) {
    for (const CountRow& row : block.rows) print(row, block);
  }
}

void CountLines::print_by_event() {
  const size_t events = table_.blocks.empty() ? 0 : table_.blocks.front().rows.size();
  for (size_t event = 0; event < events; ++event) {
    std::vector<const CountBlock*> blocks;
    for (const CountBlock& block : table_.blocks) {
      const CountRow& row = block.rows[event];
      if (row.sources > 0 && (row.amount > 0 || !layout_.only_busy_threads))
        blocks.push_back(&block);
    }
    if (layout_.aggregation == Aggregation::Thread) {
      std::ranges::stable_sort(blocks, std::greater(),
                               [&](const CountBlock* block) { return block->rows[event].amount; });
    }
    for (const CountBlock* block : blocks) print(block->rows[event], *block);
  }
}

void CountLines::print(const CountRow& row, const CountBlock& block) {
  switch (layout_.format) {
    case CountLayout::Format::Text:
      return print_text(row, block);
    case CountLayout::Format::Separated:
      return print_separated(row, block);
    case CountLayout::Format::Json:
      return print_json(row, block);
  }
}

std::string CountLines::text_label(const CountBlock& block, size_t sources) const {
  using enum Aggregation;
  const Aggregation aggregation = layout_.aggregation;
  if (aggregation == Whole || (aggregation == Vm && prefix_.empty())) return "";
  if (aggregation == Cpu) return fmt::format("CPU{:<7} ", block.id);
  if (!is_group_of_cpus(aggregation))
    return fmt::format("{:>16}-{:<8} ", printable(block.label), block.id);
  const size_t last_number = block.label.find_last_not_of("0123456789") + 1;
  return fmt::format("{:<{}} {:4} ", block.label,
                     last_number + (aggregation == Core || aggregation == Die ? 8 : 5), sources);
}

void CountLines::print_text(const CountRow& row, const CountBlock& block) {
  const std::string start = prefix_ + text_label(block, row.sources);
  out_.put(start);
  out_.right(row.is_counted() ? grouped_amount(row, layout_.marks) : why_uncounted(row),
             row.is_counted() ? 0 : kAmountWidth);
  out_.put(' ');
  out_.left(row.unit, unit_width_ + 1);
  out_.left(printable(row.name), row.is_counted() ? kEventWidth : kUncountedEventWidth);
  if (row.cgroup) out_.print(" {}", printable(*row.cgroup));
  const std::vector<DerivedFigure> figures = derive_figures(row, block);
  out_.left(figures.empty() ? "" : figure_text(figures.front(), layout_.marks), kFigureWidth);
  for (size_t i = 1; i < figures.size(); ++i) {
    out_.print("\n{}{:{}}", start, "", kFurtherFigureIndent);
    out_.left(figure_text(figures[i], layout_.marks), kFigureWidth);
  }
  out_.put(deviation_text(row.deviation, layout_.marks));
  if (row.raw.running != row.raw.enabled)
    out_.print("  ({}%)", decimal_text(running_share(row), 0, 2, layout_.marks));
  out_.put('\n');
}

std::string CountLines::separated_label(const CountBlock& block, size_t sources) const {
  using enum Aggregation;
  const std::string& separator = layout_.separator;
  if (layout_.aggregation == Whole) return "";
  if (layout_.aggregation == Cpu) return fmt::format("CPU{}{}", block.id, separator);
  if (is_group_of_cpus(layout_.aggregation))
    return fmt::format("{0}{2}{1}{2}", block.label, sources, separator);
  return fmt::format("{}{}{}{}", separated_name(block.label, separator),
                     layout_.aggregation == Vm ? separator : "-", block.id, separator);
}

void CountLines::print_separated(const CountRow& row, const CountBlock& block) {
  const std::string start = prefix_ + separated_label(block, row.sources);
  std::vector<std::string> fields{row.is_counted()
                                      ? decimal_text(row.amount, 0, decimals_of(row), {})
                                      : std::string(why_uncounted(row)),
                                  row.unit, printable(row.name)};
  if (row.cgroup) fields.push_back(printable(*row.cgroup));
  if (table_.runs.size() > 1) fields.push_back(fmt::format("{:.2f}%", row.deviation));
  const size_t empty_fields = fields.size() + 1;
  fields.push_back(std::to_string(row.raw.running));
  fields.push_back(fmt::format("{:.2f}", running_share(row)));
  const std::vector<DerivedFigure> figures = derive_figures(row, block);
  if (figures.empty())
    out_.print("{0}{1}{2}{2}\n", start, join(fields, layout_.separator), layout_.separator);
  for (const DerivedFigure& figure : figures) {
    fields.push_back(decimal_text(figure.value, 0, decimals_of(figure), {}));
    fields.push_back(figure.unit);
    out_.print("{}{}\n", start, join(fields, layout_.separator));
    fields.assign(empty_fields, "");
  }
}

std::string CountLines::json_label(const CountBlock& block, size_t sources) const {
  using enum Aggregation;
  const Aggregation aggregation = layout_.aggregation;
  if (aggregation == Whole) return "";
  if (aggregation == Cpu) return json_member("cpu", std::to_string(block.id)) + ", ";
  if (aggregation == Thread)
    return json_member("thread", fmt::format("{}-{}", block.label, block.id)) + ", ";
  if (aggregation == Vm)
    return fmt::format("{}, \"pid\" : {}, ", json_member("vm", block.label), block.id);
  const std::string_view key = aggregation == Core     ? "core"
                               : aggregation == Die    ? "die"
                               : aggregation == Socket ? "socket"
                                                       : "node";
  return fmt::format("{}, \"aggregate-number\" : {}, ", json_member(key, block.label), sources);
}

void CountLines::print_json(const CountRow& row, const CountBlock& block) {
  const std::string start = fmt::format("{{{}{}", prefix_, json_label(block, row.sources));
  std::string count = fmt::format(
      R"("counter-value" : "{}", {}, {}, )",
      row.is_counted() ? fmt::format("{:f}", row.amount) : std::string(why_uncounted(row)),
      json_member("unit", row.unit), json_member("event", row.name));
  if (row.cgroup) count += json_member("cgroup", *row.cgroup) + ", ";
  if (table_.runs.size() > 1) count += fmt::format("\"variance\" : {:.2f}, ", row.deviation);
  count += fmt::format(R"("event-runtime" : {}, "pcnt-running" : {:.2f}, )", row.raw.running,
                       running_share(row));
  std::vector<DerivedFigure> figures = derive_figures(row, block);
  if (figures.empty()) figures.emplace_back();
  for (const DerivedFigure& figure : figures) {
    out_.print("{}{}\"metric-value\" : {:f}, {}}}\n", start, std::exchange(count, ""), figure.value,
               json_member("metric-unit", figure.unit));
  }
}

}  // namespace kvmprof::output
