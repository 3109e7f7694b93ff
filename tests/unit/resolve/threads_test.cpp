#include "machines/threads.h"

#include <gtest/gtest.h>

namespace kvmprof::resolve {
namespace {

class ThreadsTest : public testing::Test {
 public:
  ThreadsTest() {
    threads.apply(perfdata::CommRecord{.pid = 10, .tid = 10, .name = "parent"});
    map(10, 10, 0x1000);
  }

  void map(int32_t pid, int32_t tid, uint64_t start) {
    threads.get(pid, tid).mm->map({range_of(start, 0x1000)});
  }
  bool sees(int32_t pid, int32_t tid, uint64_t address) {
    return threads.get(pid, tid).mm->find(address) != nullptr;
  }

  CommHistory names;
  Threads threads{names};
};

TEST_F(ThreadsTest, AChildProcessStartsWithACopyOfItsParentsMapsAndName) {
  threads.apply(perfdata::TaskRecord{.pid = 11, .parent_pid = 10, .tid = 11, .parent_tid = 10});
  map(11, 11, 0x5000);
  EXPECT_EQ(*threads.get(11, 11).comm, "parent");
  EXPECT_TRUE(sees(11, 11, 0x1000));
  EXPECT_FALSE(sees(10, 10, 0x5000));
}

TEST_F(ThreadsTest, ThreadsShareTheirMaps) {
  threads.apply(perfdata::TaskRecord{.pid = 10, .parent_pid = 10, .tid = 12, .parent_tid = 10});
  map(10, 12, 0x5000);
  EXPECT_TRUE(sees(10, 10, 0x5000));
  EXPECT_TRUE(sees(10, 13, 0x5000));
  EXPECT_EQ(*threads.get(10, 13).comm, ":13");
}

TEST_F(ThreadsTest, AReusedPidInheritsNothingFromItsLastOwner) {
  threads.apply(perfdata::TaskRecord{.exit = true, .pid = 10, .tid = 10});
  EXPECT_EQ(*threads.get(10, 10).comm, "parent");
  threads.apply(perfdata::TaskRecord{.pid = 10, .parent_pid = 1, .tid = 10, .parent_tid = 1});
  EXPECT_EQ(*threads.get(10, 10).comm, ":10");
  EXPECT_FALSE(sees(10, 10, 0x1000));
}

TEST_F(ThreadsTest, NamesCannotDriveATerminal) {
  threads.apply(perfdata::CommRecord{.pid = 10, .tid = 10, .name = "a\n\x1b[2J"});
  EXPECT_EQ(*threads.get(10, 10).comm, "a\\x0a\\x1b[2J");
}

}  // namespace
}  // namespace kvmprof::resolve
