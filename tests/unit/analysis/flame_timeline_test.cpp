#include "kvmprof/analysis/flame/flame_timeline.h"

#include <gtest/gtest.h>

#include "fake_samples.h"

namespace kvmprof::analysis {
namespace {

using SamplesByBox = std::map<std::string, uint64_t>;

// By the captions from the root on, and the slice.
SamplesByBox cells_of(const FlameTimeline& timeline) {
  const FlameTree& tree = timeline.tree();
  SamplesByBox cells;
  for (const auto& [leaf, event, slice, counts] : timeline.cells()) {
    std::string path = std::to_string(slice);
    for (uint32_t node = leaf; node != FlameTree::kRoot; node = tree.edges[node].parent)
      path.insert(0, tree.labels[tree.edges[node].label].caption() + ";");
    cells[path] += counts.samples;
  }
  return cells;
}

TEST(FlameTimeline, SlicesDoubleUntilTheRecordingFits) {
  FakeSamples samples;
  samples.add({.stack = {"read", "main"}}, 5).add({.stack = {"main"}, .time = 2'000'000'000});
  SampleSelection selection(samples, {}, {});
  const FlameTimeline timeline(selection, nullptr);
  EXPECT_EQ(timeline.slice_nanoseconds(), 4'000'000U);
  EXPECT_EQ(cells_of(timeline), SamplesByBox({{"[host];app;main;read;0", 4},
                                              {"[host];app;main;read;1", 1},
                                              {"[host];app;main;250", 1}}));
}

TEST(FlameTimeline, ALaterRecordingMayHaveEarlierTimes) {
  struct UnorderedSamples : FakeSamples {
    bool is_in_time_order() const override { return false; }
  } samples;
  samples.add({.stack = {"late"}, .time = 3'000'000'000});
  samples.add({.stack = {"early"}, .time = 1'000'000'000});
  samples.add({.stack = {"between"}, .time = 2'000'000'000});
  SampleSelection selection(samples, {}, {});
  const FlameTimeline timeline(selection, nullptr);
  EXPECT_EQ(timeline.slice_nanoseconds(), 8'000'000U);
  EXPECT_EQ(cells_of(timeline), SamplesByBox({{"[host];app;early;0", 1},
                                              {"[host];app;between;125", 1},
                                              {"[host];app;late;250", 1}}));
}

TEST(FlameTimeline, ComparesRecordingsByNamesWithoutTheirPids) {
  FakeSamples now;
  FakeSamples before;
  now.add({.stack = {"[JIT] tid 10!"}, .comm = "", .tid = 10});
  before.add({.stack = {"[JIT] tid 77!"}, .comm = "", .tid = 77}, 2);
  before.add({.comm = ":5"});  // a thread's real name, which only looks like a placeholder
  SampleSelection ours(now, {}, {});
  SampleSelection base(before, {}, {});
  EXPECT_EQ(cells_of(FlameTimeline(ours, &base)), SamplesByBox({{"[host];[unknown];[JIT];0", 1},
                                                                {"[host];[unknown];[JIT];1", 2},
                                                                {"[host];:5;main;1", 1}}));
}

}  // namespace
}  // namespace kvmprof::analysis
