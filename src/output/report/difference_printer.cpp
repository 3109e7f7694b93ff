#include "kvmprof/output/report/difference_printer.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "kvmprof/base/text.h"
#include "kvmprof/output/report/columns.h"
#include "kvmprof/output/report/share_color.h"

namespace kvmprof::output {
namespace {

using Comparison = analysis::Computation::Kind;
using Line = analysis::Difference::Line;

constexpr size_t kDeltaWidth = 7;
constexpr size_t kNumberWidth = 14;
constexpr size_t kFormulaWidth = 70;

class DifferencePrinter {
 public:
  DifferencePrinter(const analysis::Difference& difference, const DifferenceLayout& layout,
                    Output& out)
      : difference_(difference), layout_(layout), separated_(!layout.separator.empty()), out_(out) {
    add_baseline_columns();
    for (size_t side = 1; side < difference.totals.size(); ++side) add_columns_of(side);
    for (size_t index = 0; index < layout.keys.size(); ++index) {
      if (analysis::has(layout.shown_keys, layout.keys[index])) add_key_column(index);
    }
  }

  void print() {
    if (!layout_.quiet) {
      print_title();
      print_headings(columns_, layout_.separator, out_);
    }
    for (const Line& line : difference_.lines) print_line(line);
  }

 private:
  using CellText = std::function<std::string(const Line&)>;

  struct LineColumn {
    void print_heading(TextBuffer& out) const {
      is_figure ? out.right(heading, width) : out.left(heading, width);
    }

    std::string heading;
    size_t width = 0;
    bool is_figure = false;
    bool ragged = false;  // as the last column, it is not padded
    CellText text;
    std::function<long double(const Line&)> share;  // if any, decides the colour
  };

  void add_figure_column(std::string_view name, size_t side, size_t width, CellText text) {
    const std::string heading =
        difference_.totals.size() > 2 ? fmt::format("{}/{}", name, side) : std::string(name);
    columns_.push_back({.heading = heading,
                        .width = std::max(width, heading.size()),
                        .is_figure = true,
                        .text = std::move(text)});
  }

  void add_baseline_columns() {
    add_figure_column("Baseline", 0, 0, [this](const Line& line) {
      const std::optional<uint64_t> period = line.periods.front();
      if (!period) return std::string();
      return fmt::format("{:.2f}{}", percent(*period, difference_.baseline_total),
                         separated_ ? "" : "%");
    });
    columns_.back().share = [this](const Line& line) {
      return percent(line.periods.front().value_or(0), difference_.baseline_total);
    };
    if (!layout_.periods) return;
    add_figure_column("Base period", 0, kNumberWidth, [](const Line& line) {
      return std::to_string(line.periods.front().value_or(0));
    });
  }

  void add_columns_of(size_t side) {
    const auto add = [&](std::string_view name, size_t width, auto text) {
      add_figure_column(name, side, width, [this, side, text](const Line& line) {
        return line.periods[side] ? std::invoke(text, this, line, side) : std::string();
      });
    };
    const analysis::Computation& computation = layout_.computation;
    if (computation.needs_baseline()) {
      add(computation.kind == Comparison::Ratio ? "Ratio" : "Weighted diff", kNumberWidth,
          &DifferencePrinter::number);
    } else {
      add(computation.kind == Comparison::Delta ? "Delta" : "Delta Abs", kDeltaWidth,
          &DifferencePrinter::delta);
      columns_.back().share = [this, side](const Line& line) {
        return line.periods[side] ? difference_.compute(layout_.computation, line, side) : 0;
      };
    }
    if (layout_.formulas) add("Formula", kFormulaWidth, &DifferencePrinter::formula);
    if (!layout_.periods) return;
    add_figure_column("Period", side, kNumberWidth, [side](const Line& line) {
      const std::optional<uint64_t> period = line.periods[side];
      return period ? std::to_string(*period) : std::string();
    });
  }

  void add_key_column(size_t index) {
    const analysis::Dimension& dimension = *layout_.keys[index].dimension;
    size_t width = dimension.heading.size();
    for (const Line& line : difference_.lines) width = std::max(width, line.names[index].size());
    columns_.push_back(
        {.heading = std::string(dimension.heading),
         .width = width,
         .ragged = dimension.ragged || &dimension == &analysis::dimensions::kSrcline,
         .text = [this, index](const Line& line) { return without_separator(line.names[index]); }});
  }

  std::string delta(const Line& line, size_t side) const {
    const long double figure = difference_.compute(layout_.computation, line, side);
    return fmt::format("{:+.2f}%", static_cast<double>(figure));
  }

  std::string number(const Line& line, size_t side) const {
    if (!line.periods.front()) return "N/A";
    const long double figure = difference_.compute(layout_.computation, line, side);
    if (separated_ && figure == 0) return {};  // as in perf
    const int decimals = layout_.computation.kind == Comparison::Ratio ? 6 : 0;
    return fmt::format("{:{}.{}f}", figure, kNumberWidth, decimals);
  }

  std::string formula(const Line& line, size_t side) const {
    const analysis::Computation& computation = layout_.computation;
    const uint64_t before = line.periods.front().value_or(0);
    const uint64_t after = line.periods[side].value_or(0);
    if (computation.kind == Comparison::Ratio) return fmt::format("{} / {}", after, before);
    if (computation.kind == Comparison::WeightedDiff) {
      return fmt::format("({} * {}) - ({} * {})", after, computation.weight, before,
                         computation.baseline_weight);
    }
    return fmt::format("({} * 100 / {}) - ({} * 100 / {})", after, difference_.totals[side], before,
                       difference_.baseline_total);
  }

  std::string without_separator(std::string name) const {
    if (!separated_) return name;
    const std::string& separator = layout_.separator;
    for (size_t at = 0; (at = name.find(separator, at)) != std::string::npos; ++at) name[at] = '.';
    return name;
  }

  void print_title() {
    out_.print("# Event '{}'\n#\n", printable(difference_.event));
    if (layout_.legend.empty()) return;
    out_.put("# Data files:\n");
    for (size_t side = 0; side < layout_.legend.size(); ++side) {
      out_.print("#  [{}] {} {}\n", side, printable(layout_.legend[side]),
                 side == 0 ? "(Baseline)" : "");
    }
    out_.put("#\n");
  }

  void print_line(const Line& line) {
    for (const LineColumn& column : columns_) {
      if (!separated_ || &column != &columns_.front())
        out_.put(separated_ ? layout_.separator.c_str() : "  ");
      const size_t width = column.ragged && &column == &columns_.back() ? 0 : column.width;
      const std::string text = column.text(line);
      const bool is_aligned_figure = column.is_figure && !separated_;
      // The colour goes by the share as it is shown, to two decimals.
      const long double share = column.share ? std::nearbyint(100 * column.share(line)) / 100 : 0;
      const ShareColor color(static_cast<double>(share), layout_.colored && !separated_, out_);
      is_aligned_figure ? out_.right(text, width) : out_.left(text, width);
    }
    out_.put('\n');
    out_.flush_if_full();
  }

  const analysis::Difference& difference_;
  const DifferenceLayout& layout_;
  bool separated_;
  Output& out_;
  std::vector<LineColumn> columns_;
};

}  // namespace

void print_differences(const std::vector<analysis::Difference>& differences,
                       const DifferenceLayout& layout, Output& out) {
  for (const analysis::Difference& difference : differences) {
    if (!layout.quiet && &difference != &differences.front()) out.put('\n');
    DifferencePrinter(difference, layout, out).print();
  }
}

}  // namespace kvmprof::output
