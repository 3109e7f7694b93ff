#include <array>
#include <random>

#include <gtest/gtest.h>

#include "kvmprof/analysis/samples/reservoir.h"
#include "kvmprof/analysis/samples/time_ranges.h"
#include "kvmprof/base/error.h"

namespace kvmprof::analysis {
namespace {

TEST(Reservoir, KeepsEverySampleEquallyOftenAlsoWhenUnequalOnesAreMerged) {
  constexpr size_t kSamples = 50;
  constexpr size_t kKept = 5;
  constexpr int kTrials = 4000;
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::array<int, kSamples> kept{};
  for (int trial = 0; trial < kTrials; ++trial) {
    Reservoir few;
    Reservoir many;
    for (uint64_t time = 0; time < kSamples; ++time) {
      (time < 7 ? few : many).offer(random(), {.time = time}, kKept);
    }
    few.merge(many, kKept);
    const std::vector<SampleMark> marks = few.in_time_order();
    ASSERT_EQ(marks.size(), kKept);
    for (const SampleMark& mark : marks) ++kept[mark.time];
  }
  // 400 are expected, with a standard deviation of 19.
  for (const int times : kept) EXPECT_NEAR(times, 400, 80);
}

TEST(TimeQuantum, TakesUnitsAndFractions) {
  EXPECT_EQ(parse_time_quantum("0.5s"), 500'000'000U);
  EXPECT_EQ(parse_time_quantum("2 ms"), 2'000'000U);
  EXPECT_EQ(parse_time_quantum("1.5us"), 1'500U);
  EXPECT_EQ(parse_time_quantum("70"), 70U);
  for (const char* wrong : {"0", "0.1ns", "s", "5min", "-1s", ""}) {
    EXPECT_THROW(parse_time_quantum(wrong), UsageError) << wrong;
  }
}

TEST(TimeRanges, SharesCoverTheRecordingWithoutOverlap) {
  const perfdata::Metadata metadata{.sample_times = perfdata::TimeSpan{1000, 2000}};
  const std::vector<perfdata::TimeSpan> spans = TimeRanges("10%,10%/2,20%-100%").spans_in(metadata);
  ASSERT_EQ(spans.size(), 3U);
  EXPECT_EQ(std::pair(spans[0].first, spans[0].last), std::pair(1000UL, 1099UL));
  EXPECT_EQ(std::pair(spans[1].first, spans[1].last), std::pair(1100UL, 1199UL));
  EXPECT_EQ(std::pair(spans[2].first, spans[2].last), std::pair(1200UL, 2000UL));
  for (const char* wrong : {"10%/11", "10%/0", "30%-20%", "0%-101%", "x%", "10%,5", "10%/2%"}) {
    EXPECT_THROW(TimeRanges{wrong}, UsageError) << wrong;
  }
}

}  // namespace
}  // namespace kvmprof::analysis
