#include "history/vm_roster.h"

#include <unistd.h>

#include <gtest/gtest.h>

#include "kvmprof/base/text.h"

#include "sample_clock.h"

namespace kvmprof::serve {
namespace {

// This process and its parent stand in for VMMs that run.
class Roster : public testing::Test {
 public:
  const RosterVm& describe(int32_t pid, const std::string& name, const std::string& uuid = "") {
    lives.apply({.pid = pid, .name = name, .uuid = uuid}, 1);
    roster.learn(lives.present(pid));
    roster.take_roll(lives, 100);
    return roster.vms().at(lives.present(pid).id);
  }

  resolve::VmLives lives;
  VmRoster roster{4};
};

TEST_F(Roster, KeepsTwoOfOneNameApart) {
  const RosterVm& first = describe(getpid(), "web");
  EXPECT_EQ(roster.selector_of(first), "web");
  const RosterVm& second = describe(getppid(), "web");
  EXPECT_EQ(first.instance, "web");
  EXPECT_EQ(second.instance, fmt::format("web@{}", getppid()));
  for (const RosterVm* vm : {&first, &second})
    EXPECT_EQ(roster.called(roster.selector_of(*vm)), std::vector{vm});
}

TEST_F(Roster, NoNameStandsForAnotherMachine) {
  const RosterVm& nameless = describe(getppid(), "");
  for (const std::string& name : {std::to_string(getppid()), std::string("all"),
                                  std::string("[host]"), std::string("\xff")}) {
    const RosterVm& vm = describe(getpid(), name);
    EXPECT_EQ(roster.selector_of(vm), std::to_string(getpid()));
    EXPECT_NE(vm.instance, nameless.instance);
    EXPECT_EQ(roster.called(roster.selector_of(nameless)), std::vector{&nameless});
  }
}

TEST_F(Roster, AVmThatStartsAgainHasItsInstanceAndItsUuidAgain) {
  constexpr int32_t kNoPid = INT32_MAX;
  EXPECT_EQ(describe(kNoPid, "web", "1-2").end, 100U);
  const RosterVm& again = describe(getpid(), "web", "1-2");
  EXPECT_EQ(again.instance, "web");
  EXPECT_EQ(roster.selector_of(again), "1-2");
  roster.forget_ended_before(100);
  EXPECT_EQ(roster.called("web").size(), 2U);
  roster.forget_ended_before(101);
  EXPECT_EQ(roster.called("web"), std::vector{&again});
}

TEST_F(Roster, ThePidOfAVmThatEndedHidesNoName) {
  const std::string no_pid = std::to_string(INT32_MAX);
  const RosterVm& ended = describe(INT32_MAX, "web");
  EXPECT_EQ(roster.called(no_pid), std::vector{&ended});
  const RosterVm& named = describe(getpid(), no_pid);
  EXPECT_EQ(roster.called(no_pid).back(), &named);
}

TEST(SeriesBudget, HasRoomAgainOnlyAfterADayWithoutUse) {
  const uint64_t hour = in_nanoseconds(std::chrono::hours(1));
  SeriesBudget budget(2);
  EXPECT_TRUE(budget.admits("lasting", 100, hour));
  EXPECT_TRUE(budget.admits("passing", 100, hour));
  EXPECT_FALSE(budget.admits("new", 100, 24 * hour));
  EXPECT_TRUE(budget.admits("lasting", 1, 24 * hour));
  EXPECT_TRUE(budget.admits("new", 100, 26 * hour));
  EXPECT_FALSE(budget.admits("passing", 100, 26 * hour));
}

TEST(LabelValue, IsShortAndWhole) {
  EXPECT_EQ(label_value("a\xff\n"), "a\\xff\\x0a");
  EXPECT_EQ(label_value(std::string(127, 'a') + "é"), std::string(127, 'a'));
  EXPECT_EQ(label_value(std::string(126, 'a') + "éé"), std::string(126, 'a') + "é");
}

}  // namespace
}  // namespace kvmprof::serve
