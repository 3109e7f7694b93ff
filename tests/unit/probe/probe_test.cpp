#include "kvmprof/probe/client/probe.h"

#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"

#include "child/hold_budget.h"
#include "heard.h"
#include "protocol/probe_channel.h"

namespace kvmprof::probe {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// What a probe with this watcher tells the recorder.
struct Told {
  explicit Told(const std::function<void(ProbeLink&)>& watcher) {
    Diagnostics sink(as_lines([this](std::string_view text) { diagnostics.emplace_back(text); }));
    Probe probe({.vmm = getpid(), .stacks = {}, .watcher = watcher}, sink);
    probe.stop(
        {.message = [this](Bytes bytes) { messages.emplace_back(as_text(bytes)); }, .sample = {}});
  }

  std::vector<std::string> messages;
  std::vector<std::string> diagnostics;
};

TEST(Probe, DeliversMessagesOfAnySizeInOrder) {
  const std::vector<std::string> sent = {"first", std::string(3'000'000, 'x'), "", "last"};
  const Told told([&](ProbeLink& link) {
    for (const std::string& message : sent) link.send(as_bytes(message));
  });
  EXPECT_TRUE(told.messages == sent);
  EXPECT_TRUE(told.diagnostics.empty());
}

TEST(Probe, TellsOfAWatcherThatFails) {
  const Told told([](ProbeLink&) { fail("no RAM"); });
  ASSERT_EQ(told.diagnostics.size(), 1);
  EXPECT_TRUE(told.diagnostics[0].ends_with("no RAM"));
}

TEST(Probe, TellsOfItsOwnDeath) {
  const Told told([](ProbeLink&) { kill(getpid(), SIGKILL); });
  ASSERT_EQ(told.diagnostics.size(), 1);
  EXPECT_NE(told.diagnostics[0].find("was killed"), std::string::npos);
}

TEST(ProbeOutbox, RefusesSamplesUntilTheRecorderReads) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const UniqueFd near(ends[0]);
  const UniqueFd far(ends[1]);
  ProbeOutbox outbox(near.get());
  const ByteBuffer sample(1000);
  size_t taken = 0;
  while (outbox.offer_sample(sample)) ASSERT_LT(++taken, 100'000);
  EXPECT_FALSE(outbox.has_room_for_samples());

  ProbeInbox inbox;
  size_t arrived = 0;
  for (bool is_flushed = false; !is_flushed;) {
    is_flushed = outbox.flush();
    inbox.receive(far.get(), [&](ProbeMessage, Bytes) { ++arrived; });
  }
  EXPECT_EQ(arrived, taken);
  EXPECT_TRUE(outbox.has_room_for_samples());
}

TEST(HoldTimes, GivesMedianAndLongest) {
  HoldTimes holds;
  for (int length = 1; length <= 999; ++length) holds.add(microseconds(length));
  EXPECT_EQ(holds.count(), 999);
  EXPECT_NEAR(static_cast<double>(holds.median().count()), 500'000, 500'000 / 16.0);
  EXPECT_EQ(holds.longest(), microseconds(999));
}

// Of ten seconds, with a sample each millisecond.
double share_held(microseconds hold, microseconds approach = {}) {
  HoldBudget::Clock::time_point now;
  HoldBudget budget(now);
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
}  // namespace kvmprof::probe
