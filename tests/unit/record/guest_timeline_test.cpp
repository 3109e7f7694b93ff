#include "guests/guest_timeline.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace kvmprof::record {
namespace {

using Lines = std::vector<std::string>;

perfdata::GuestCode code(std::string module, uint64_t start) {
  return {.machine = 7, .module = std::move(module), .start = start, .end = start + 10};
}

class GuestTimelineTest : public testing::Test {
 protected:
  void SetUp() override {
    EXPECT_EQ(apply({.started = 100, .finished = 105, .came = {code("", 0), code("a", 20)}}),
              (Lines{"105: +0", "105: a+20"}));
    EXPECT_EQ(apply({.started = 200, .finished = 205}), Lines{});
  }

  // Each report takes the way of a real one, as a message.
  Lines apply(const probe::WatchReport& report) {
    timeline_.apply(probe::decode_watch_report(probe::encode_watch_report(report))
                        .value_or(probe::WatchReport{}));
    return std::exchange(told_, {});
  }

  Lines lapse() {
    timeline_.lapse();
    return std::exchange(told_, {});
  }

  uint64_t settled_until() const { return timeline_.settled_until(); }

 private:
  Lines told_;
  GuestTimeline timeline_{
      {.on_code =
           [this](const perfdata::GuestCode& came, uint64_t time) {
             told_.push_back(fmt::format("{}: {}+{}", time, came.module, came.start));
           },
       .on_end = [this](
                     const perfdata::GuestCodeEnd& end,
                     uint64_t time) { told_.push_back(fmt::format("{}: -{}", time, end.start)); }}};
};

TEST_F(GuestTimelineTest, LeavesAGapOnlyWhereTwoModulesArePossible) {
  EXPECT_EQ(settled_until(), 200);
  EXPECT_EQ(apply({.started = 300,
                   .finished = 305,
                   .gone = {{20, 30}},
                   .came = {code("b", 25), code("c", 50)}}),
            (Lines{"200: -20", "305: b+25", "200: c+50"}));
  // Were it to end before it began, it would stay for good.
  EXPECT_EQ(apply({.started = 400, .finished = 405, .gone = {{25, 35}}}), Lines{"305: -25"});
}

TEST_F(GuestTimelineTest, CountsANewKernelAndItsModulesFromWhenItWasConfirmed) {
  EXPECT_EQ(apply({.started = 300, .finished = 305, .gone = {{0, UINT64_MAX}}}),
            (Lines{"200: -0", "200: -20"}));
  EXPECT_EQ(apply({.started = 900, .finished = 905, .came = {code("", 5), code("a", 40)}}),
            (Lines{"900: +5", "900: a+40"}));
}

TEST_F(GuestTimelineTest, DatesAModuleNoMoreThanASecondBack) {
  EXPECT_EQ(apply({.started = 5'000'000'000, .finished = 5'000'000'005, .came = {code("b", 50)}}),
            Lines{"4000000000: b+50"});
}

TEST_F(GuestTimelineTest, BringsBackWhatOutlastedASilence) {
  EXPECT_EQ(lapse(), (Lines{"200: -0", "200: -20"}));
  EXPECT_EQ(settled_until(), probe::WatchReport::kForever);
  EXPECT_EQ(apply({.started = 900, .finished = 905, .gone = {{20, 30}}, .came = {code("b", 50)}}),
            (Lines{"905: +0", "905: b+50"}));
}

}  // namespace
}  // namespace kvmprof::record
