#include "kvmprof/output/report/annotation_printer.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "kvmprof/base/text.h"
#include "kvmprof/output/report/share_color.h"

namespace kvmprof::output {
namespace {

using Figure = AnnotationLayout::Figure;
using Kind = analysis::AnnotatedLine::Kind;

// As in perf, lines at or below this share are left out of the summary.
constexpr double kLeastPercent = 0.5;

size_t width_of(Figure figure) { return figure == Figure::Period ? 12 : 8; }

bool is_hot(uint64_t period, const analysis::Annotation& annotation) {
  return percent(period, annotation.total.period) > kLeastPercent;
}

void print_line_summary(const analysis::Annotation& annotation, std::string_view dso, Output& out) {
  std::map<std::pair<std::string_view, uint32_t>, uint64_t> periods;
  for (const analysis::AnnotatedLine& line : annotation.lines) {
    if (line.file) periods[{*line.file, line.line}] += line.tally.period;
  }
  std::vector<std::pair<std::pair<std::string_view, uint32_t>, uint64_t>> hottest(periods.begin(),
                                                                                  periods.end());
  std::ranges::stable_sort(hottest, std::greater(), [](const auto& each) { return each.second; });

  out.print("\nSorted summary for file {}\n{:-<46}\n\n", dso, "");
  for (const auto& [position, period] : hottest) {
    if (!is_hot(period, annotation)) break;
    out.print("{:8.2f} {}:{}\n", percent(period, annotation.total.period), position.first,
              position.second);
  }
}

void print_heading(const analysis::Annotation& annotation, std::string_view dso,
                   std::string_view event, Figure figure, Output& out) {
  constexpr auto kTitles = std::to_array<std::string_view>({"Percent", "Samples", "Period"});
  const std::string heading = fmt::format(
      " {:{}}|\tSource code & Disassembly of {} for {} ({} samples, percent: local period)\n",
      kTitles[static_cast<size_t>(figure)], width_of(figure), dso, printable(event),
      annotation.total.samples);
  out.put(heading);
  out.repeat('-', heading.size() + 4);
  out.put('\n');
}

void print_figure(const analysis::Counts& counts, const analysis::Counts& total,
                  const AnnotationLayout& layout, Output& out) {
  const Figure figure = layout.figure;
  const double share = percent(counts.period, total.period);
  const ShareColor color(share, layout.colored, out);
  if (figure == Figure::Percent) {
    out.print("{:8.2f}", share);
  } else {
    out.decimal(figure == Figure::Samples ? counts.samples : counts.period, width_of(figure));
  }
}

}  // namespace

void print_annotation(const analysis::Annotation& annotation, size_t event,
                      const AnnotationLayout& layout, resolve::SymbolStore& store, Output& out) {
  resolve::Symbolizer& symbolizer = store.symbolizer();
  const std::string_view dso = *symbolizer.function(annotation.function).dso;
  if (layout.line_summary) print_line_summary(annotation, dso, out);
  print_heading(annotation, dso, store.metadata().events[event].name, layout.figure, out);

  const std::string margin = std::string(width_of(layout.figure), ' ') + " :";
  out.print("{0}\n{0}      {1:016x} <{2}>:\n", margin, annotation.lines.front().address,
            symbolizer.name(annotation.function));
  const analysis::AnnotatedLine* marked = nullptr;
  for (const analysis::AnnotatedLine& line : annotation.lines) {
    if (line.kind == Kind::Source) {
      if (layout.source) out.print("{} {:<4} {}\n", margin, line.line, line.text);
      continue;
    }
    print_figure(line.tally, annotation.total, layout, out);
    out.print(" :   {:x}:   {}", line.address, line.text);
    const bool repeats = marked && marked->file == line.file && marked->line == line.line;
    if (layout.line_summary && line.file && !repeats && is_hot(line.tally.period, annotation)) {
      out.print(" // {}:{}", *line.file, line.line);
      marked = &line;
    }
    out.put('\n');
  }
  out.flush_if_full();
}

}  // namespace kvmprof::output
