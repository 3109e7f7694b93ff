#include <sys/stat.h>
#include <unistd.h>

#include <atomic>

#include <gtest/gtest.h>

#include "kvmprof/base/bytes.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/interner.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/workers.h"
#include "kvmprof/base/text.h"

#include "fake_tree.h"

namespace kvmprof::inline base {
namespace {

using namespace std::string_view_literals;

TEST(ByteReader, ReadsEitherByteOrder) {
  const Bytes bytes = as_bytes("\x01\x02\x03\x04\x05\x06");
  ByteReader big(bytes, std::endian::big);
  EXPECT_EQ(big.u16(), 0x0102U);
  EXPECT_EQ(big.u32(), 0x03040506U);
  EXPECT_TRUE(big.ok());
  EXPECT_EQ(ByteReader(bytes, std::endian::little).at(2).u32(), 0x06050403U);
}

TEST(ByteReader, StaysFailedAfterLeavingItsBytes) {
  ByteReader reader(as_bytes("abc"));
  EXPECT_EQ(reader.u32(), 0U);
  EXPECT_EQ(reader.u8(), 0U);
  EXPECT_FALSE(reader.ok());

  ByteReader wrapping(as_bytes("12345678"));
  EXPECT_TRUE(wrapping.array((uint64_t{1} << 61) + 1, 8).empty());
  EXPECT_FALSE(wrapping.ok());

  ByteReader strings(as_bytes("one\0two"sv));
  EXPECT_EQ(strings.c_string(), "one");
  EXPECT_EQ(strings.c_string(), "");
  EXPECT_FALSE(strings.ok());
}

TEST(Text, OnlyHarmlessCharactersArePrintable) {
  EXPECT_EQ(printable("naïve 名前"), "naïve 名前");
  EXPECT_EQ(printable("a\tb\x7f"), "a\\x09b\\x7f");
  EXPECT_EQ(printable("\xc2\x9b"), "\\xc2\\x9b");  // the one-character form of ESC [
  EXPECT_EQ(printable("\xc0\xaf\xe5\x90"), "\\xc0\\xaf\\xe5\\x90");  // overlong, then cut
}

TEST(Text, ParsesNumbersExactlyOrNotAtAll) {
  EXPECT_EQ(parse_scaled("558373.289154001", 1'000'000'000), 558373289154001U);
  EXPECT_EQ(parse_scaled(".5", 1000), 500U);
  EXPECT_EQ(parse_scaled("99999999999", 1'000'000'000), std::nullopt);
  EXPECT_EQ(parse_size("4k"), 4096U);
  EXPECT_EQ(parse_size("99999999999G"), std::nullopt);
  EXPECT_EQ(parse_cpu_list("3,0-1,1"), (std::vector{0, 1, 3}));
  EXPECT_EQ(parse_cpu_list("2-1"), std::nullopt);
}

TEST(Files, ARecordedPathOpensOnlyRegularFilesInsideItsRoot) {
  const FakeTree tree;
  tree.write("root/inside", "right");
  tree.write("inside", "wrong");
  const std::string root = tree.root() + "/root";
  ASSERT_EQ(mkfifo((root + "/fifo").c_str(), 0600), 0);
  ASSERT_EQ(symlink("../inside", (root + "/link").c_str()), 0);

  EXPECT_FALSE(open_regular_file(root + "/fifo"));
  EXPECT_FALSE(open_regular_file("/dev/null"));
  for (const char* path : {"/inside", "../inside", "link"}) {
    EXPECT_EQ(read_file(path_of_fd(open_regular_file_in(root, path).get())), "right") << path;
  }
}

TEST(NamePool, GivesEqualTextsOneLastingName) {
  NamePool pool;
  const Name first = pool.intern("0");
  for (int number = 0; number < 1000; ++number) {
    EXPECT_EQ(*pool.intern(std::to_string(number % 700)), std::to_string(number % 700));
  }
  EXPECT_EQ(pool.intern("0"), first);
}

TEST(Workers, RunEachItemOnceAlsoInALoopWithinALoop) {
  Workers workers(3);
  std::vector<std::atomic<int>> runs(500);
  const auto count = [&](size_t item, size_t) { ++runs[item]; };
  workers.for_each(runs.size(), count, [&] { workers.for_each(runs.size(), count); });
  for (const auto& times : runs) EXPECT_EQ(times, 2);
}

TEST(Workers, RunAnErrandBesideTheirLoopsAndIgnoreItsFailure) {
  Workers workers(2);
  std::atomic<int> step = 0;
  workers.offer([] { fail("ignored"); });
  workers.offer([&] {
    step = 1;
    while (step != 2) std::this_thread::yield();
    step = 3;
  });
  while (step != 1) std::this_thread::yield();
  size_t done = 0;
  workers.for_each(10, [&](size_t, size_t) { ++done; });
  EXPECT_EQ(done, 10U);
  step = 2;
  workers.withdraw_errands();
  EXPECT_EQ(step, 3);
}

TEST(Workers, PassOnAFailure) {
  Workers workers(3);
  const auto fail_at_seven = [](size_t item, size_t) {
    if (item == 7) fail("seven");
  };
  EXPECT_THROW(workers.for_each(100, fail_at_seven), Error);
}

}  // namespace
}  // namespace kvmprof::inline base
