#include "kvmprof/base/os/process_maps.h"

#include <gtest/gtest.h>

#include "kvmprof/base/text.h"

namespace kvmprof::inline base {
namespace {

TEST(ProcessMaps, ReadsEveryField) {
  const auto maps = parse_process_maps(
      "7f10-7f80 r-xp 00026000 103:0a 1234                       /opt/my app\\012x (deleted)\n"
      "not a mapping\n"
      "ffffffffff600000-ffffffffff601000 -w-s 00000000 00:00 0 \n");
  ASSERT_EQ(maps.size(), 2U);
  EXPECT_EQ(maps[0].range, (AddressRange{0x7f10, 0x7f80}));
  EXPECT_TRUE(maps[0].readable && !maps[0].writable && maps[0].executable && !maps[0].shared);
  EXPECT_EQ(maps[0].offset, 0x26000U);
  EXPECT_EQ(maps[0].device_major, 0x103U);
  EXPECT_EQ(maps[0].device_minor, 10U);
  EXPECT_EQ(maps[0].inode, 1234U);
  EXPECT_EQ(maps[0].path, "/opt/my app\nx (deleted)");
  EXPECT_TRUE(!maps[1].readable && maps[1].writable && !maps[1].executable && maps[1].shared);
  EXPECT_EQ(maps[1].path, "");
}

TEST(ProcFields, MatchTheWholeKey) {
  constexpr std::string_view kText = "model name\t: A: B\nmodel\t\t: 85\n";
  EXPECT_EQ(field_of(kText, "model"), "85");
  EXPECT_EQ(field_of(kText, "model name"), "A: B");
  EXPECT_EQ(field_of(kText, "name"), "");
}

}  // namespace
}  // namespace kvmprof::inline base
