#include "kvmprof/live/profile_snapshot.h"

#include <gtest/gtest.h>

#include "fake_samples.h"

namespace kvmprof::live {
namespace {

class SnapshotTest : public testing::Test {
 public:
  void take(FakeSamples& samples) {
    shown = std::make_shared<ProfileSnapshot>(samples.epoch(), analysis::ProfileSettings());
    samples.run(*shown);
  }
  void refresh() {
    auto next = std::make_shared<ProfileSnapshot>(
        std::make_shared<resolve::SymbolStore>(empty.metadata, resolve::NamingSettings(), workers,
                                               empty.diagnostics),
        analysis::ProfileSettings());
    next->add_faded(*shown);
    shown = next;
  }
  // Samples by stack.
  std::map<std::string, uint64_t> contents() const {
    std::map<std::string, uint64_t> counted;
    resolve::Symbolizer& symbolizer = shown->store().symbolizer();
    shown->profile().for_each([&](const auto& entry, const analysis::Counts& counts) {
      std::string text;
      shown->store().stacks().for_each_frame(entry.stack, [&](resolve::FrameId frame) {
        text += fmt::format("{};", symbolizer.name(symbolizer.site(frame).function));
      });
      counted[text] += counts.samples;
    });
    return counted;
  }

  FakeSamples empty;
  Workers workers{1};
  std::shared_ptr<ProfileSnapshot> shown;
};

TEST_F(SnapshotTest, SevenOfEightSamplesGoOnWithTheirNamesWhenTheEarlierStoreIsGone) {
  auto samples = std::make_unique<FakeSamples>();
  samples->add({.stack = {"read", "main"}}, 80);
  samples->add({.stack = {"[guest.kernel.kallsyms]!idle"}, .vm = "web1"}, 16);
  take(*samples);
  const std::weak_ptr<resolve::SymbolStore> earlier = samples->epoch();
  refresh();
  samples.reset();
  ASSERT_TRUE(earlier.expired());
  EXPECT_EQ(contents(), (std::map<std::string, uint64_t>{{"read;main;", 70}, {"idle;", 14}}));
  EXPECT_EQ(shown->store().vms().at(0)->name, "web1");
}

TEST_F(SnapshotTest, OnlyTheChosenTasksCount) {
  FakeSamples samples;
  samples.add({.stack = {"app!chosen"}, .vm = "web1", .guest_pid = 7}, 8);
  samples.add({.stack = {"app!other"}, .vm = "web1", .guest_pid = 9}, 4).add({});
  shown = std::make_shared<ProfileSnapshot>(samples.epoch(), analysis::ProfileSettings(),
                                            analysis::FilterSettings{.guest_pids = {7}});
  samples.run(*shown);
  EXPECT_EQ(contents(), (std::map<std::string, uint64_t>{{"chosen;", 8}}));
  EXPECT_EQ(shown->profile().total(0).samples, 8);
}

TEST_F(SnapshotTest, StacksWithOneSampleFadeAtTheSameRateAndLeaveNothingBehind) {
  FakeSamples samples;
  for (int index = 0; index < 64; ++index) samples.add({.stack = {fmt::format("f{}", index)}});
  take(samples);
  refresh();
  EXPECT_EQ(shown->samples(), 56U);
  EXPECT_EQ(shown->store().stacks().frames.size(), 56U);
  for (int round = 0; round < 60; ++round) refresh();
  EXPECT_EQ(shown->store().stacks().frames.size(), 0U);
}

}  // namespace
}  // namespace kvmprof::live
