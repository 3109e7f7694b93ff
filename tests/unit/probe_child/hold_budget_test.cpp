#include "hold_budget.h"

#include <gtest/gtest.h>

namespace kvmprof::probe::child {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// Of ten seconds, with a sample each millisecond.
double share_held(microseconds hold, microseconds approach = {}) {
  HoldBudget::Clock::time_point now;
  HoldBudget budget;
  std::chrono::duration<double> held{};
  for (int sample = 0; sample < 10'000; ++sample) {
    now += milliseconds(1);
    if (!budget.allows_holds(now)) continue;
    budget.spend(hold, approach);
    held += hold;
  }
  return held.count() / 10;
}

TEST(HoldBudget, LimitsOnlyHoldsThatTakeOverAFifth) {
  EXPECT_NEAR(share_held(microseconds(150)), 0.15, 0.001);
  EXPECT_NEAR(share_held(microseconds(900)), 0.2, 0.01);
}

TEST(HoldBudget, CountsTheWayToAHoldUpToALimit) {
  EXPECT_NEAR(share_held(microseconds(100), microseconds(300)), 0.05, 0.005);
  EXPECT_NEAR(share_held(microseconds(500), microseconds(9000)), 0.1, 0.005);
}

}  // namespace
}  // namespace kvmprof::probe::child
