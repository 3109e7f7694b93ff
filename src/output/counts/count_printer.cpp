#include "kvmprof/output/counts/count_printer.h"

#include <langinfo.h>

#include <algorithm>
#include <clocale>
#include <cmath>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

#include "counts/count_lines.h"

namespace kvmprof::output {
namespace {

constexpr size_t kIntervalsPerHeading = 25;
constexpr size_t kSecondsWidth = 17;
constexpr double kLongestBar = 200;

double as_seconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

std::string_view interval_columns(analysis::Aggregation aggregation) {
  using enum analysis::Aggregation;
  switch (aggregation) {
    case Whole:
      return "            ";
    case Cpu:
      return "CPU                    ";
    case Core:
      return "core            cpus             ";
    case Die:
      return "die          cpus             ";
    case Socket:
      return "socket cpus             ";
    case Node:
      return "node   cpus             ";
    case Thread:
      return "            comm-pid                  ";
    case Vm:
      return "              vm-pid                  ";
  }
  return "";
}

}  // namespace

NumberMarks NumberMarks::of_users_locale() {
  const CHandle<std::remove_pointer_t<locale_t>, freelocale> locale(
      newlocale(LC_NUMERIC_MASK, "", nullptr));
  if (!locale) return {};
  return {nl_langinfo_l(THOUSEP, locale.get()), nl_langinfo_l(RADIXCHAR, locale.get())};
}

void CountPrinter::print_interval(const analysis::CountTable& table, uint64_t time) {
  using enum CountLayout::Format;
  if (layout_.shows_raw_counts) print_raw_counts(table);
  if (layout_.format == Text) print_interval_heading(table);
  ++intervals_;
  const std::string seconds = fmt::format("{}.{:09}", time / 1'000'000'000, time % 1'000'000'000);
  const std::string prefix =
      layout_.format == Json
          ? fmt::format("\"interval\" : {}, ", seconds)
          : fmt::format("{:>16}{}", seconds, layout_.format == Text ? " " : layout_.separator);
  CountLines(layout_, table, prefix, out_).print_all();
}

void CountPrinter::print_interval_heading(const analysis::CountTable& table) {
  if (layout_.clears_screen) {
    out_.put("\033[H\033[2J");
  } else if (intervals_ % kIntervalsPerHeading != 0) {
    return;
  }
  out_.print("#           time {}counts {:>{}} events\n", interval_columns(layout_.aggregation),
             "unit", unit_width_of(table));
}

void CountPrinter::print_total(const analysis::CountTable& table) {
  using enum CountLayout::Format;
  if (layout_.shows_raw_counts) print_raw_counts(table);
  if (layout_.format != Text) {
    const bool is_marked = layout_.format == Separated && intervals_ > 0 && layout_.marks_summary;
    const std::string prefix =
        is_marked ? fmt::format("{:>16}{}", "summary", layout_.separator) : "";
    return CountLines(layout_, table, prefix, out_).print_all();
  }
  if (layout_.aggregation == analysis::Aggregation::Vm && !table.blocks.empty()) {
    print_vm_blocks(table);
  } else {
    print_heading(layout_.subject, table.runs.size());
    const size_t before = out_.size();
    CountLines(layout_, table, "", out_).print_all();
    if (out_.size() > before) out_.put('\n');
  }
  print_footer(table);
}

void CountPrinter::print_heading(std::string_view subject, size_t runs) {
  out_.print("\n Performance counter stats for {}{}:\n\n", printable(subject),
             runs > 1 ? fmt::format(" ({} runs)", runs) : "");
}

void CountPrinter::print_vm_blocks(const analysis::CountTable& table) {
  CountLines lines(layout_, table, "", out_);
  for (const analysis::CountBlock& block : table.blocks) {
    const std::string life =
        block.elapsed == table.elapsed
            ? ""
            : fmt::format(", for {} seconds",
                          decimal_text(as_seconds(block.elapsed), 0, 3, layout_.marks));
    print_heading(fmt::format("VM '{}' (pid {}{})", block.label, block.id, life),
                  table.runs.size());
    for (const analysis::CountRow& row : block.rows) lines.print(row, block);
  }
  out_.put('\n');
}

void CountPrinter::print_raw_counts(const analysis::CountTable& table) {
  for (const analysis::CountBlock& block : table.blocks) {
    const std::string place =
        layout_.aggregation == analysis::Aggregation::Whole ? "" : fmt::format("{}: ", block.id);
    for (const analysis::CountRow& row : block.rows) {
      if (!row.is_supported || row.sources == 0) continue;
      out_.print("{}: {}{} {} {}\n", printable(row.name), place, row.raw.value, row.raw.enabled,
                 row.raw.running);
    }
  }
}

void CountPrinter::print_footer(const analysis::CountTable& table) {
  const auto seconds = [&](uint64_t time) {
    return decimal_text(as_seconds(time), kSecondsWidth, 9, layout_.marks);
  };
  if (table.runs.size() > 1) {
    print_runs(table);
  } else {
    out_.print(" {} seconds time elapsed", seconds(table.elapsed));
    if (const auto& times = table.command_times) {
      out_.print("\n\n {} seconds user\n {} seconds sys\n", seconds(times->user),
                 seconds(times->system));
    }
  }
  out_.put("\n\n");
}

void CountPrinter::print_runs(const analysis::CountTable& table) {
  std::vector<double> runs;
  std::ranges::transform(table.runs, std::back_inserter(runs), as_seconds);
  const analysis::MeanValue time = analysis::mean_of(runs);
  // Three digits of the deviation are shown.
  const int decimals =
      2 + static_cast<int>(std::clamp(std::ceil(-std::log10(time.deviation)), 0.0, 9.0));
  const auto text = [&](double value, size_t width) {
    return decimal_text(value, width, decimals, layout_.marks);
  };
  const std::string mean = " " + text(time.mean, kSecondsWidth);
  if (layout_.lists_runs) {
    const std::string indent(mean.find_first_not_of(' '), ' ');
    out_.print("{}# Table of individual measurements:\n", indent);
    for (const double run : runs) {
      const double offset = run - time.mean;
      // A mark for each 5% of the run's own time.
      const double marks = run == 0 ? 0 : std::min(std::abs(20 * offset / run), kLongestBar);
      out_.print(" {} ({}{}) {}\n", text(run, kSecondsWidth), offset < 0 ? "" : "+",
                 text(offset, 0), std::string(1 + static_cast<size_t>(marks), '#'));
    }
    out_.print("\n{}# Final result:\n", indent);
  }
  out_.print("{} +- {} seconds time elapsed{}", mean, text(time.deviation, 0),
             deviation_text(time.percent_deviation(), layout_.marks));
}

}  // namespace kvmprof::output
