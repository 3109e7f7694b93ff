#include "waits/wait_ledger.h"

#include <gtest/gtest.h>

namespace kvmprof::record {
namespace {

constexpr uint64_t kMs = 1'000'000;

// A stack is told by its size.
struct WaitLedgerTest : testing::Test {
  using Times = std::map<size_t, uint64_t>;

  Times times;
  size_t spans = 0;
  WaitLedger ledger{[this](Bytes stack, uint64_t /*end*/, uint64_t length) {
    times[stack.size()] += length;
    ++spans;
  }};
};

TEST_F(WaitLedgerTest, PartsOfAWaitAddUp) {
  ledger.switch_out(7, 100 * kMs, ByteBuffer(1));
  ledger.cut(400 * kMs);
  EXPECT_EQ(times, Times({{1, 300 * kMs}}));
  ledger.switch_in(7, 402 * kMs);
  ledger.exit(7, 500 * kMs);
  EXPECT_EQ(times, Times({{1, 302 * kMs}}));
}

// The pattern repeats just as often as a pool fills.
TEST_F(WaitLedgerTest, ShortWaitsKeepTheirSumAndShares) {
  for (uint64_t time = kMs; time < 200'000 * kMs; time += 20 * kMs) {
    ledger.switch_out(7, time, ByteBuffer(1));
    ledger.switch_in(7, time + 8 * kMs);
    ledger.switch_out(7, time + 9 * kMs, ByteBuffer(2));
    ledger.switch_in(7, time + 11 * kMs);
  }
  EXPECT_EQ(spans, 10'000U);
  EXPECT_EQ(times[1] + times[2], 100'000 * kMs);
  EXPECT_NEAR(static_cast<double>(times[2]) / kMs, 20'000, 3000);
}

TEST_F(WaitLedgerTest, NoWaitSpansAGap) {
  ledger.switch_out(7, 100 * kMs, ByteBuffer(1));
  ledger.lose_sight(200 * kMs, 300 * kMs);
  ledger.switch_out(8, 250 * kMs, ByteBuffer(2));
  ledger.switch_in(7, 900 * kMs);
  ledger.switch_in(8, 900 * kMs);
  EXPECT_EQ(times, Times({{1, 100 * kMs}}));
}

TEST_F(WaitLedgerTest, TheLastSwitchAfterAnExitIsNoWait) {
  ledger.exit(7, 100 * kMs);
  ledger.switch_out(7, 101 * kMs, ByteBuffer(1));
  ledger.cut(200 * kMs);
  ledger.begin_program(7, 300 * kMs);
  ledger.switch_out(7, 400 * kMs, ByteBuffer(2));
  ledger.cut(450 * kMs);
  EXPECT_EQ(times, Times({{2, 50 * kMs}}));
}

TEST_F(WaitLedgerTest, ASleeperThatHasSwitchedGoesByItsSwitches) {
  ledger.switch_in(8, 110 * kMs);
  ledger.find_asleep(7, 100 * kMs, ByteBuffer(1));
  ledger.find_asleep(8, 100 * kMs, ByteBuffer(2));
  ledger.cut(200 * kMs);
  EXPECT_EQ(times, Times({{1, 100 * kMs}}));
}

}  // namespace
}  // namespace kvmprof::record
