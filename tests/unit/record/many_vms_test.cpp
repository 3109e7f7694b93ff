#include <gtest/gtest.h>

#include "collect/bystander_filter.h"
#include "guests/crowd_notes.h"
#include "guests/join_queue.h"
#include "guests/shared_symbol_tables.h"
#include "recording_fakes.h"

namespace kvmprof::record {
namespace {

TEST(BystanderFilter, FollowsWhatATargetStartsUntilThePidIsUsedAgain) {
  BystanderFilter filter(std::array{7});
  const auto admits = [&](auto what) { return filter.admits({.what = what}); };
  EXPECT_FALSE(admits(fork_of(9)));
  EXPECT_FALSE(admits(map_of(9, "/other")));
  EXPECT_TRUE(admits(fork_of(8, 7)));
  EXPECT_TRUE(admits(perfdata::TaskRecord{.exit = true, .pid = 8, .tid = 8}));
  EXPECT_TRUE(filter.is_target(8));
  EXPECT_FALSE(admits(fork_of(8, 9)));
  EXPECT_FALSE(filter.is_target(8));
  EXPECT_TRUE(admits(perfdata::LostRecord()));
}

TEST(JoinQueue, TakesTheBusiestFirstAndIdleOnesOnlyAlone) {
  JoinQueue queue(2);
  for (const int vmm : {1, 2, 3, 4}) queue.add({.vmm = vmm});
  for (const int vmm : {2, 3, 3}) EXPECT_TRUE(queue.count_guest_sample(vmm));
  queue.remove(1);
  const auto next = [&](size_t searches) {
    return queue.take_next(searches).value_or(probe::ProbeSettings{.vmm = 0}).vmm;
  };
  EXPECT_EQ((std::vector{next(0), next(2), next(1), next(1), next(0), next(0)}),
            (std::vector{3, 0, 2, 0, 4, 0}));
  EXPECT_FALSE(queue.count_guest_sample(3));
}

TEST(CrowdNotes, TellsOfTheFirstFewVmsAtOnceAndOfTheRestInOneLine) {
  Lines told;
  Diagnostics out([&](const Diagnostic& note) { told.push_back(note.counter + note.subject); });
  CrowdNotes notes(out);
  for (int vm = 0; vm < 10; ++vm) notes.take({"a", {}, std::to_string(vm)});
  notes.take({"b", {}, "9"});
  notes.flush();
  EXPECT_EQ(told, (Lines{"a0", "a1", "a2", "a3", "b9", "a4, 5, 6, 7 and 2 more"}));
}

struct SharedSymbolTablesTest : SinkInMemory {
  uint64_t share(int32_t machine, std::string kallsyms) {
    perfdata::GuestCode code{
        .machine = machine, .start = 0x1000, .end = 0x2000, .kallsyms = std::move(kallsyms)};
    tables.share(code);
    EXPECT_EQ(code.kallsyms, "");
    return code.table;
  }

  SharedSymbolTables tables{sink};
};

TEST_F(SharedSymbolTablesTest, WritesEqualSymbolsOnceAndEndsThemWithTheirLastGuest) {
  EXPECT_EQ((std::vector{share(7, "a"), share(8, "a"), share(9, "b"), share(9, "")}),
            (std::vector<uint64_t>{1, 1, 2, 0}));
  EXPECT_EQ(take(), (Lines{"0 table 1 a", "0 table 2 b"}));
  tables.release(7, {0, UINT64_MAX}, 5);
  tables.release(8, {0x2000, 0x3000}, 6);
  EXPECT_EQ(take(), Lines{});
  tables.release(8, {0x1000, 0x2000}, 7);
  EXPECT_EQ(take(), Lines{"7 table 1 "});
  EXPECT_EQ(share(7, "a"), 3);
}

}  // namespace
}  // namespace kvmprof::record
