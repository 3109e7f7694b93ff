#include "kvmprof/analysis/counts/count_table.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace kvmprof::analysis {
namespace {

uint64_t gain_over(uint64_t later, uint64_t earlier) { return later - std::min(later, earlier); }

CountRow mean_row(std::span<const CountBlock* const> blocks, size_t index) {
  CountRow mean = blocks.front()->rows[index];
  RawCount sum;
  std::vector<double> amounts;
  for (const CountBlock* block : blocks) {
    if (index >= block->rows.size() || block->rows[index].name != mean.name) continue;
    sum += block->rows[index].raw;
    amounts.push_back(block->rows[index].amount);
  }
  const size_t runs = amounts.size();
  mean.raw = {sum.value / runs, sum.enabled / runs, sum.running / runs};
  const MeanValue amount = mean_of(amounts);
  mean.amount = amount.mean;
  mean.deviation = amount.percent_deviation();
  return mean;
}

}  // namespace

RawCount& RawCount::operator+=(const RawCount& other) {
  value += other.value;
  enabled += other.enabled;
  running += other.running;
  return *this;
}

CountTable counts_since(CountTable later, const CountTable& earlier) {
  later.elapsed -= earlier.elapsed;
  std::vector<CountBlock> all = std::exchange(later.blocks, {});
  for (size_t index = 0; index < all.size(); ++index) {
    const CountBlock* const before =
        index < earlier.blocks.size() ? &earlier.blocks[index] : nullptr;
    if (before != nullptr && before->has_ended) continue;
    CountBlock& block = later.blocks.emplace_back(std::move(all[index]));
    if (before == nullptr) continue;
    block.elapsed -= before->elapsed;
    for (size_t row = 0; row < block.rows.size(); ++row) {
      RawCount& raw = block.rows[row].raw;
      const RawCount& old = before->rows[row].raw;
      raw = {block.rows[row].is_level ? raw.value : gain_over(raw.value, old.value),
             gain_over(raw.enabled, old.enabled), gain_over(raw.running, old.running)};
    }
  }
  return later;
}

void estimate_amounts(CountTable& table, bool extrapolate) {
  for (CountBlock& block : table.blocks) {
    for (CountRow& row : block.rows) {
      auto count = static_cast<double>(row.is_counted() ? row.raw.value : 0);
      if (extrapolate && row.is_counted() && row.raw.running < row.raw.enabled) {
        count = std::floor(count * static_cast<double>(row.raw.enabled) /
                           static_cast<double>(row.raw.running));
      }
      row.amount = count * row.scale;
    }
  }
}

MeanValue mean_of(std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / std::max(count, 1.0);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, values.size() < 2 ? 0 : std::sqrt(squares / (count - 1) / count)};
}

CountTable mean_of_runs(std::span<const CountTable> runs) {
  CountTable mean;
  std::map<std::pair<int, std::string>, size_t> positions;
  std::vector<std::vector<const CountBlock*>> alike;
  for (const CountTable& run : runs) {
    mean.runs.push_back(run.elapsed);
    mean.elapsed += run.elapsed / runs.size();
    for (const CountBlock& block : run.blocks) {
      const auto [position, is_new] = positions.try_emplace({block.id, block.label}, alike.size());
      if (is_new) alike.emplace_back();
      alike[position->second].push_back(&block);
    }
  }
  for (const std::vector<const CountBlock*>& blocks : alike) {
    CountBlock& block = mean.blocks.emplace_back(*blocks.front());
    block.elapsed = 0;
    for (const CountBlock* run : blocks) block.elapsed += run->elapsed / blocks.size();
    for (size_t row = 0; row < block.rows.size(); ++row) block.rows[row] = mean_row(blocks, row);
  }
  return mean;
}

}  // namespace kvmprof::analysis
