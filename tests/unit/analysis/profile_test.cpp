#include <gtest/gtest.h>

#include "kvmprof/base/error.h"

#include "fake_tables.h"
#include "heard.h"

namespace kvmprof::analysis {
namespace {

using Notes = std::vector<std::string>;

// The periods are powers of two, so that their sum tells which samples count.
struct Filtering : testing::Test {
  Filtering() {
    fake.add({.stack = {"parse"}, .comm = "cc", .pid = 10, .tid = 11, .cpu = 0, .period = 1});
    fake.add(
        {.stack = {"libc.so!read"}, .comm = "ld", .pid = 20, .tid = 20, .cpu = 1, .period = 2});
    fake.add({.stack = {"[guest.kernel.kallsyms]!idle"}, .tid = 30, .vm = "web1", .period = 4});
    fake.add({.stack = {"stripped!"}, .pid = 40, .tid = 40, .period = 8});
  }

  uint64_t selected(FilterSettings settings) {
    fake.filter_settings = std::move(settings);
    uint64_t period = 0;
    for (const Row& row : fake.build("comm").rows) period += row.leader.self.period;
    return period;
  }
  uint64_t total() const { return fake.profile->total(0).period; }

  FakeTables fake;
  Notes notes;
  Diagnostics diagnostics{as_lines([this](std::string_view line) { notes.emplace_back(line); })};
};

TEST_F(Filtering, TasksAndCodeThatAreNotSelectedStayInTheTotal) {
  EXPECT_EQ(selected({}), 15U);
  EXPECT_EQ(selected({.guests = false}), 11U);
  EXPECT_EQ(selected({.host = false}), 4U);
  EXPECT_EQ(selected({.vms = {VmSelector("web1")}}), 4U);
  EXPECT_EQ(selected({.comms = {"cc", "ld"}}), 3U);
  EXPECT_EQ(selected({.pids = {10}}), 1U);
  EXPECT_EQ(selected({.tids = {10}}), 0U);
  EXPECT_EQ(selected({.dsos = {"libc.so", "stripped"}}), 10U);
  EXPECT_EQ(selected({.symbols = {"parse", "idle"}}), 5U);
  EXPECT_EQ(total(), 15U);
}

TEST_F(Filtering, SamplesOutOfScopeOrHiddenDoNotCountAtAll) {
  EXPECT_EQ(selected({.cpus = {1}}), 2U);
  EXPECT_EQ(total(), 2U);
  EXPECT_EQ(selected({.times = TimeRanges("1.001,1.002")}), 6U);
  EXPECT_EQ(total(), 6U);
  EXPECT_EQ(selected({.hide_unnamed = true}), 7U);
  EXPECT_EQ(total(), 7U);
}

TEST_F(Filtering, CpusNeedARecordingThatHasThem) {
  fake.metadata.events.front().attr.sample_type = PERF_SAMPLE_IP;
  EXPECT_THROW(selected({.cpus = {0}}), Error);
}

TEST_F(Filtering, AVmThatTheRecordingLacksIsTold) {
  selected({.vms = {VmSelector("web1"), VmSelector("db1")}});
  fake.filter->note_unknown_vms(diagnostics);
  EXPECT_EQ(notes, Notes{"unknown_vm db1 web1"});
}

TEST_F(Filtering, AskingTheFilterAgainLeavesTheShareOfUnnamedSamples) {
  selected({});
  Profile other({}, *fake.filter, 1);
  fake.add({.stack = {"stripped!"}}, 4).run(other);
  fake.profile->name_coverage().note_unnamed(fake.store(), diagnostics);
  EXPECT_EQ(notes, Notes{"unnamed_stripped 25 stripped "});
}

size_t entries_by(std::string_view keys, FakeSamples& samples) {
  Filter filter({}, samples.store());
  Profile profile({.keys = parse_sort_keys(keys, {}), .time_quantum = 1000}, filter, 1);
  samples.run(profile);
  size_t entries = 0;
  profile.for_each([&](const Profile::Entry&, const Counts&) { ++entries; });
  return entries;
}

TEST(Profile, TellsSamplesApartOnlyByItsKeys) {
  FakeSamples samples;
  samples.add({.comm = "a", .tid = 1, .cpu = 0, .time = 1000});
  samples.add({.comm = "a", .tid = 2, .cpu = 1, .time = 1999});
  samples.add({.comm = "a", .tid = 3, .cpu = 0, .time = 2000});
  samples.add({.comm = "b", .tid = 3, .cpu = 0, .time = 2001});
  EXPECT_EQ(entries_by("symbol", samples), 1U);
  EXPECT_EQ(entries_by("comm", samples), 2U);
  EXPECT_EQ(entries_by("cpu", samples), 2U);
  EXPECT_EQ(entries_by("time", samples), 2U);
  EXPECT_EQ(entries_by("time,cpu", samples), 3U);
  EXPECT_EQ(entries_by("tid", samples), 4U) << "a thread's row shows its comm";
}

TEST(SampleKey, RareIdsAreEqualInAnyOrderAndZeroIsAsNone) {
  SampleKey one;
  one[dimensions::kSocket] = 1;
  one[dimensions::kDsoSize] = 2;
  SampleKey other;
  other[dimensions::kTrace] = 0;
  EXPECT_TRUE(other == SampleKey());
  other[dimensions::kDsoSize] = 2;
  other[dimensions::kSocket] = 1;
  EXPECT_TRUE(one == other);
  EXPECT_EQ(one.hash(), other.hash());
  SampleKey copy = one;
  copy[dimensions::kSocket] = 3;
  EXPECT_FALSE(copy == one);
  EXPECT_TRUE(copy.reduced_to({dimensions::kDsoSize}) == one.reduced_to({dimensions::kDsoSize}));
}

TEST(SampleKey, HoldsAnyNumberAndIsUnknownByDefault) {
  SampleKey key;
  EXPECT_EQ(key.number(dimensions::kCpu), -1);
  for (const int32_t number : {INT32_MIN, -1, 0, INT32_MAX}) {
    key[dimensions::kCpu] = SampleKey::id_of(number);
    EXPECT_EQ(key.number(dimensions::kCpu), number);
    EXPECT_EQ(key == SampleKey(), number == -1);
  }
}

}  // namespace
}  // namespace kvmprof::analysis
