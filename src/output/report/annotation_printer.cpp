#include "kvmprof/output/report/annotation_printer.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "kvmprof/base/text.h"
#include "kvmprof/output/report/report_printer.h"
#include "kvmprof/output/report/share_color.h"

namespace kvmprof::output {
namespace {

using Figure = AnnotationLayout::Figure;
using Kind = analysis::AnnotatedLine::Kind;

// As in perf, lines at or below this share are left out of the summary.
constexpr double kLeastPercent = 0.5;

constexpr auto kFigureTitles = std::to_array<std::string_view>({"Percent", "Samples", "Period"});

void print_line_summary(const analysis::Annotation& annotation, std::string_view dso, Output& out) {
  std::map<std::pair<std::string_view, uint32_t>, analysis::Counts> sums;
  for (const analysis::AnnotatedLine& line : annotation.lines) {
    if (line.file) sums[{*line.file, line.line}] += line.tally;
  }
  std::vector<std::pair<std::pair<std::string_view, uint32_t>, analysis::Counts>> hottest(
      sums.begin(), sums.end());
  std::ranges::stable_sort(hottest, std::greater(),
                           [&](const auto& each) { return annotation.share_of(each.second); });

  out.print("\nSorted summary for file {}\n{:-<46}\n\n", dso, "");
  for (const auto& [position, counts] : hottest) {
    const double share = annotation.share_of(counts);
    if (share <= kLeastPercent) break;
    out.print("{:8.2f} {}:{}\n", share, position.first, position.second);
  }
}

// "jle    115f <spin+0x26>", taken apart.
struct InstructionText {
  explicit InstructionText(std::string_view text) : mnemonic(take_until(text, ' ')) {
    text = trim(text);
    target = parse_hex(take_until(text, ' '));
    if (consume_prefix(text, "<") && text.ends_with('>')) name = text.substr(0, text.size() - 1);
  }

  std::string_view mnemonic;
  std::optional<uint64_t> target;
  std::string_view name;  // of the target
};

class AnnotationPrinter {
 public:
  AnnotationPrinter(std::span<const AnnotatedEvent> columns, const AnnotationLayout& layout,
                    resolve::SymbolStore& store, Output& out)
      : columns_(columns),
        leader_(columns.front().annotation),
        start_(leader_.lines.front().address),
        layout_(layout),
        store_(store),
        out_(out) {}

  void print() {
    const std::string_view file =
        *(layout_.full_paths ? leader_.path : store_.symbolizer().function(leader_.function).dso);
    if (layout_.line_summary) print_line_summary(leader_, file, out_);
    layout_.compact ? print_compact() : print_with_addresses(file);
    out_.flush_if_full();
  }

 private:
  size_t figure_width() const {
    return layout_.figure == Figure::Period ? 12 : layout_.compact ? 7 : 8;
  }
  size_t margin_width() const { return figure_width() * columns_.size(); }
  std::string_view figure_title() const {
    return kFigureTitles[static_cast<size_t>(layout_.figure)];
  }

  std::string percent_type() const {
    return fmt::format("percent: {} {}", leader_.percent_type.global ? "global" : "local",
                       leader_.percent_type.by_hits ? "hits" : "period");
  }

  // With no rows, for what describes its events.
  analysis::Table as_table() const {
    analysis::Table table;
    for (const auto& [event, annotation] : columns_) {
      table.events.push_back(event);
      table.totals.push_back(annotation.total);
    }
    return table;
  }

  void print_with_addresses(std::string_view file) {
    const std::string heading = fmt::format(
        " {:{}}|\tSource code & Disassembly of {} for {} ({} samples, {})\n", figure_title(),
        margin_width(), file, name_events(as_table().events, store_.metadata()),
        leader_.total.samples, percent_type());
    out_.put(heading);
    out_.repeat('-', heading.size() + 4);
    out_.put('\n');
    if (layout_.hit_counts) print_hit_counts();

    const std::string margin = std::string(margin_width(), ' ') + " :";
    out_.print("{0}\n{0}      {1:016x} <{2}>:\n", margin, start_,
               store_.symbolizer().name(leader_.function));
    for (size_t index = 0; index < leader_.lines.size(); ++index) {
      const analysis::AnnotatedLine& line = leader_.lines[index];
      if (line.kind == Kind::Source) {
        if (layout_.source) out_.print("{} {:<4} {}\n", margin, line.line, line.text);
        continue;
      }
      print_figures(index, figure_width(), "");
      out_.print(" :   {:x}:   {}{}", line.address, line.encoding, line.text);
      end_instruction(line);
    }
  }

  void print_hit_counts() {
    for (const analysis::AnnotatedLine& line : leader_.lines) {
      if (line.tally.samples > 0) out_.print("{:32x}: {}\n", line.address, line.tally.samples);
    }
    out_.print("{:>32}: {}\n", "h->nr_samples", leader_.total.samples);
  }

  void print_compact() {
    const perfdata::Attr& attr = store_.metadata().events[columns_.front().event].attr;
    const std::string_view name = store_.symbolizer().name(leader_.function);
    out_.print("{},", describe_samples(as_table(), store_.metadata()));
    if (attr.has(perfdata::AttrFlag::Frequency)) out_.print(" {} Hz,", attr.period_or_frequency);
    out_.print(" Event count (approx.): {}, [{}]\n{}() {}\n{}\n", leader_.total.period,
               percent_type(), name, *leader_.path, figure_title());

    const std::set<uint64_t> labels = jump_targets();
    const size_t label_width =
        fmt::formatted_size("{:x}: ", leader_.lines.back().address - start_) + 1;
    const std::string margin(margin_width() + label_width, ' ');
    out_.print("{}{:016x} <{}>:\n", margin, start_, name);
    for (size_t index = 0; index < leader_.lines.size(); ++index) {
      const analysis::AnnotatedLine& line = leader_.lines[index];
      if (line.kind == Kind::Source) {
        if (layout_.source) out_.print("{}{}\n", margin, line.text);
        continue;
      }
      const auto is_hit = [&](const AnnotatedEvent& column) {
        return column.annotation.lines[index].tally.samples > 0;
      };
      std::ranges::any_of(columns_, is_hit) ? print_figures(index, figure_width() - 1, " ")
                                            : out_.repeat(' ', margin_width());
      out_.print("{:>{}}",
                 labels.contains(line.address) ? fmt::format("{:x}: ", line.address - start_) : "",
                 label_width);
      print_with_arrow(line, labels);
      end_instruction(line);
    }
  }

  // Those that are instructions of this function.
  std::set<uint64_t> jump_targets() const {
    std::set<uint64_t> targets;
    for (const analysis::AnnotatedLine& line : leader_.lines) {
      if (line.kind == Kind::Source) continue;
      const InstructionText text(line.text);
      if (text.mnemonic.starts_with('j') && text.target &&
          std::ranges::binary_search(leader_.lines, *text.target, {},
                                     &analysis::AnnotatedLine::address)) {
        targets.insert(*text.target);
      }
    }
    return targets;
  }

  void print_with_arrow(const analysis::AnnotatedLine& line, const std::set<uint64_t>& labels) {
    const auto [mnemonic, target, name] = InstructionText(line.text);
    const bool jumps = mnemonic.starts_with('j');
    if (jumps && target && labels.contains(*target)) {
      return out_.print("{} {}{:<6} {:x}", *target > line.address ? "↓" : "↑", line.encoding,
                        mnemonic, *target - start_);
    }
    const bool leaves = jumps || mnemonic.starts_with("call");
    out_.print("{} {}", leaves ? "→" : mnemonic.starts_with("ret") ? "←" : " ", line.encoding);
    leaves && target && !name.empty() ? out_.print("{:<6} {}", mnemonic, name)
                                      : out_.put(line.text);
  }

  void print_figures(size_t index, size_t width, std::string_view gap) {
    for (const AnnotatedEvent& column : columns_) {
      const analysis::Counts& counts = column.annotation.lines[index].tally;
      const double share = column.annotation.share_of(counts);
      const ShareColor color(share, layout_.colored, out_);
      if (layout_.figure == Figure::Percent) {
        out_.print("{:{}.2f}", share, width);
      } else {
        out_.decimal(layout_.figure == Figure::Samples ? counts.samples : counts.period, width);
      }
      out_.put(gap);
    }
  }

  void end_instruction(const analysis::AnnotatedLine& line) {
    const bool repeats = marked_ && marked_->file == line.file && marked_->line == line.line;
    if (layout_.line_summary && line.file && !repeats &&
        leader_.share_of(line.tally) > kLeastPercent) {
      out_.print(" // {}:{}", *line.file, line.line);
      marked_ = &line;
    }
    out_.put('\n');
  }

  std::span<const AnnotatedEvent> columns_;
  const analysis::Annotation& leader_;
  uint64_t start_;
  const AnnotationLayout& layout_;
  resolve::SymbolStore& store_;
  Output& out_;
  const analysis::AnnotatedLine* marked_ = nullptr;  // the last one to be followed by its line
};

}  // namespace

void print_annotation(std::span<const AnnotatedEvent> columns, const AnnotationLayout& layout,
                      resolve::SymbolStore& store, Output& out) {
  AnnotationPrinter(columns, layout, store, out).print();
}

}  // namespace kvmprof::output
