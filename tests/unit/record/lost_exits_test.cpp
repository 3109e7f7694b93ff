#include "collect/lost_exits.h"

#include <unistd.h>

#include <csignal>
#include <thread>

#include <gtest/gtest.h>

namespace kvmprof::record {
namespace {

TEST(LostExits, EndsOnlyThreadsThatAreGoneAndHadNoExit) {
  const auto ended_thread = [] {
    int32_t tid = 0;
    std::thread([&] { tid = gettid(); }).join();
    while (tgkill(getpid(), tid, 0) == 0) std::this_thread::yield();
    return tid;
  };
  const int32_t lost = ended_thread();
  const int32_t late = ended_thread();
  LostExits exits;
  for (const int32_t tid : {gettid(), lost, late}) exits.on_task({.pid = getpid(), .tid = tid});

  auto now = std::chrono::steady_clock::now();
  EXPECT_TRUE(exits.take(now).empty());
  exits.on_task({.exit = true, .pid = getpid(), .tid = late});
  EXPECT_TRUE(exits.take(now).empty());

  const std::vector<perfdata::TaskRecord> found = exits.take(now += LostExits::kInterval);
  ASSERT_EQ(found.size(), 1U);
  EXPECT_TRUE(found[0].exit);
  EXPECT_EQ(found[0].tid, lost);
  EXPECT_TRUE(exits.take(now + LostExits::kInterval).empty());
}

}  // namespace
}  // namespace kvmprof::record
