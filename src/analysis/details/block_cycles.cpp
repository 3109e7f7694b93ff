#include "kvmprof/analysis/details/block_cycles.h"

#include <algorithm>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/analysis/samples/mode_labels.h"
#include "kvmprof/resolve/surroundings.h"

#include "samples/stable_names.h"

namespace kvmprof::analysis {

BlockCycles::BlockCycles(Filter& filter)
    : filter_(filter), store_(filter.store()), events_(store_.metadata().events.size()) {
  const auto has_branches = [](const perfdata::Event& event) {
    return event.attr.samples(PERF_SAMPLE_BRANCH_STACK);
  };
  if (std::ranges::none_of(store_.metadata().events, has_branches))
    fail(
        "the cycles of blocks come from branch stacks, which this recording lacks; record with -b");
}

void BlockCycles::on_sample(const resolve::ResolvedSample& sample) {
  if (!sample.surroundings || !filter_.selects(sample)) return;
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  // Where only some kinds of branches are recorded, others may lie between two of them.
  const bool has_all = (store_.metadata().events[sample.event].attr.branch_sample_type &
                        PERF_SAMPLE_BRANCH_ANY) != 0;
  const std::vector<resolve::ResolvedBranch> branches = sample.surroundings->branches();
  EventBlocks& event = events_[sample.event];
  event.branches += branches.size();
  for (size_t index = 0; index < branches.size(); ++index) {
    const resolve::FrameId last = branches[index].source.frame;
    const uint64_t cycles = branches[index].flags.cycles();
    if (cycles == 0) continue;
    event.cycles += cycles;
    coverage_.add(last, sample.task.vm);
    const resolve::Site end = symbolizer.site(last);
    if (!symbolizer.function(end.function).has_label()) continue;
    Runs& runs = event.by_end[{end.function, end.offset}];
    runs.end = last;
    runs.cycles += cycles;
    ++runs.count;
    if (!has_all || index + 1 == branches.size()) continue;
    const resolve::FrameId first = branches[index + 1].target.frame;
    const resolve::Site start = symbolizer.site(first);
    if (start.function == end.function && start.offset <= end.offset &&
        (!runs.start || start.offset < symbolizer.site(*runs.start).offset))
      runs.start = first;
  }
}

BasicBlock BlockCycles::name(const Runs& runs) const {
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  const resolve::Site end = symbolizer.site(runs.end);
  const resolve::Function function = symbolizer.function(end.function);
  BasicBlock block{
      .dso = *function.dso,
      .stable_dso = std::string(stable_dso_name(function.dso, store_)),
      .symbol = fmt::format("{}{}", label_of(function.mode).tag, symbolizer.name(end.function)),
      .start = runs.start ? symbolizer.site(*runs.start).offset : 0,
      .end = end.offset,
      .cycles = runs.cycles,
      .runs = runs.count};
  // A block that was never seen to start is taken to start with its function.
  resolve::Frame first = store_.stacks().frames[runs.end];
  first.dso_offset -= block.end - block.start;
  const auto from =
      symbolizer.own_level(store_.stacks().frames.intern(first), resolve::Lines::Read);
  const auto to = symbolizer.own_level(runs.end, resolve::Lines::Read);
  block.range = from.file && to.file
                    ? fmt::format("[{}:{} -> {}:{}]", *from.file, from.line, *to.file, to.line)
                    : fmt::format("[{}+{:#x} -> {:#x}]", symbolizer.name(end.function), block.start,
                                  block.end);
  return block;
}

std::vector<BlockTable> BlockCycles::tables() const {
  std::vector<BlockTable> tables;
  for (const EventBlocks& event : events_) {
    BlockTable table{tables.size(), event.branches, event.cycles};
    for (const auto& [end, runs] : event.by_end) table.blocks.push_back(name(runs));
    std::ranges::stable_sort(table.blocks, std::greater(), &BasicBlock::cycles);
    tables.push_back(std::move(table));
  }
  return tables;
}

void BlockCycles::note_gaps(Diagnostics& diagnostics) const {
  if (std::ranges::any_of(events_, &EventBlocks::branches) &&
      std::ranges::none_of(events_, &EventBlocks::cycles))
    diagnostics.count(kNoBranchCycles);
  coverage_.note_unnamed(store_, diagnostics);
}

}  // namespace kvmprof::analysis
