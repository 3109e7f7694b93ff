#include "kvmprof/output/report/block_printer.h"

#include <algorithm>
#include <tuple>

#include "kvmprof/base/text.h"

namespace kvmprof::output {
namespace {

constexpr size_t kBlockRangeWidth = 70;

struct BlockColumn {
  void print_heading(TextBuffer& out) const {
    is_name ? out.left(heading, width) : out.right(heading, width);
  }

  std::string_view heading;
  size_t width = 0;
  bool is_name = false;
};

using BlockLine = std::vector<std::string>;

void print_block_lines(std::vector<BlockColumn> columns, const std::vector<BlockLine>& lines,
                       bool quiet, Output& out) {
  for (size_t index = 0; BlockColumn& column : columns) {
    column.width = std::max(column.width, column.heading.size());
    for (const BlockLine& line : lines) column.width = std::max(column.width, line[index].size());
    ++index;
  }
  if (!quiet) print_headings(columns, "", out);
  for (const BlockLine& line : lines) {
    for (size_t index = 0; const BlockColumn& column : columns) {
      out.put("  ");
      const std::string& text = line[index++];
      column.is_name ? out.left(text, index == columns.size() ? 0 : column.width)
                     : out.right(text, column.width);
    }
    out.put('\n');
    out.flush_if_full();
  }
}

std::string rounded_cycles(uint64_t cycles) {
  const auto figure = static_cast<double>(cycles);
  if (cycles >= 1'000'000) return fmt::format("{:.1f}M", figure / 1e6);
  return cycles >= 1000 ? fmt::format("{:.1f}K", figure / 1e3) : std::to_string(cycles);
}

std::string share_text(uint64_t part, uint64_t whole) {
  return fmt::format("{:.2f}%", percent(part, whole));
}

struct BlockChange {
  const analysis::BasicBlock* block;
  uint64_t baseline_period;       // of its function
  std::optional<int64_t> cycles;  // none for a block that the baseline lacks
};

std::vector<BlockChange> find_block_changes(const analysis::NamedTable& baseline,
                                            const analysis::BlockTable& before,
                                            const analysis::BlockTable& after) {
  const auto place = [](const analysis::BasicBlock& block) {
    return std::tuple(block.stable_dso, block.symbol, block.end);
  };
  std::map<std::tuple<std::string, std::string, uint64_t>, uint64_t> averages;
  for (const analysis::BasicBlock& block : before.blocks) averages[place(block)] = block.average();
  std::vector<BlockChange> changes;
  for (const analysis::BasicBlock& block : after.blocks) {
    const auto function = baseline.periods.find({block.stable_dso, block.symbol});
    BlockChange change{&block, function == baseline.periods.end() ? 0 : function->second};
    if (const auto earlier = averages.find(place(block)); earlier != averages.end())
      change.cycles = static_cast<int64_t>(block.average() - earlier->second);
    changes.push_back(change);
  }
  std::ranges::sort(changes, {}, [](const BlockChange& change) {
    return std::tuple(~change.baseline_period, std::string_view(change.block->stable_dso),
                      std::string_view(change.block->symbol),
                      change.cycles ? -std::abs(*change.cycles) : 1, change.block->end);
  });
  return changes;
}

}  // namespace

void print_blocks(const std::vector<analysis::BlockTable>& tables, const ReportSettings& settings,
                  resolve::SymbolStore& store, Output& out) {
  if (!settings.quiet) out.print("#\n# Total Lost Samples: {}\n#\n", store.lost_samples());
  for (const analysis::BlockTable& table : tables) {
    if (table.branches == 0) continue;
    if (!settings.quiet) {
      const analysis::Table counted{.events = {table.event},
                                    .totals = {{table.branches, table.branches}}};
      out.print("# {}\n# Event count (approx.): {}\n#\n",
                describe_samples(counted, store.metadata()), table.branches);
    }
    uint64_t averages = 0;
    for (const analysis::BasicBlock& block : table.blocks) averages += block.average();
    std::vector<BlockLine> lines;
    for (const analysis::BasicBlock& block : table.blocks) {
      if (percent(block.cycles, table.cycles) < settings.percent_limit) break;
      lines.push_back({share_text(block.cycles, table.cycles), rounded_cycles(block.cycles),
                       share_text(block.average(), averages), rounded_cycles(block.average()),
                       block.range, block.dso});
    }
    print_block_lines({{"Sampled Cycles%"},
                       {"Sampled Cycles"},
                       {"Avg Cycles%"},
                       {"Avg Cycles"},
                       {"[Program Block Range]", kBlockRangeWidth},
                       {"Shared Object", 20}},
                      lines, settings.quiet, out);
  }
}

void print_block_changes(const analysis::NamedTable& baseline, const analysis::BlockTable& before,
                         const analysis::BlockTable& after, bool quiet, Output& out) {
  std::vector<BlockLine> lines;
  for (const auto& [block, period, cycles] : find_block_changes(baseline, before, after)) {
    lines.push_back(
        {period == 0 ? "" : share_text(period, baseline.total),
         fmt::format("{} {:>4}", block->range, cycles ? std::to_string(*cycles) : "N/A"),
         block->stable_dso, block->symbol});
  }
  if (!quiet) out.print("# Event '{}'\n#\n", printable(baseline.event));
  print_block_lines({{"Baseline"},
                     {"[Program Block Range] Cycles Diff", kBlockRangeWidth},
                     {"Shared Object", 0, true},
                     {"Symbol", 0, true}},
                    lines, quiet, out);
}

}  // namespace kvmprof::output
