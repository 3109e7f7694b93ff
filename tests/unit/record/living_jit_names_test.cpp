#include "jit/living_jit_names.h"

#include <gtest/gtest.h>

namespace kvmprof::record {
namespace {

std::string names_kept_by(const LivingJitNames& living) {
  ByteBuffer encoded;
  living.encode(encoded);
  std::string text;
  for (ByteReader reader(encoded); const auto record = perfdata::take_record(reader);) {
    const perfdata::JitNames names =
        perfdata::decode_jit_names(*record, std::endian::native).value();
    for (const perfdata::JitNames::Entry& entry : names.entries) text += entry.name;
  }
  return text;
}

TEST(LivingJitNames, DoNotGrowWhileAnAddressIsUsedAgain) {
  LivingJitNames living;
  for (uint64_t time = 1; time <= 1000; ++time) {
    living.add({.pid = 7, .entries = {{0x100, 0x110, time, time, std::to_string(time) + " "}}});
    living.forget_unused(time, [](int32_t) { return true; });
  }
  EXPECT_EQ(names_kept_by(living), "999 1000 ");
}

TEST(LivingJitNames, LastAsLongAsTheProcessOrItsChild) {
  LivingJitNames living;
  living.add(
      {.pid = 7, .entries = {{1, 2, 10, 10, "a"}, {1, 2, 20, 20, "b"}, {1, 2, 30, 30, "c"}}});
  living.add({.pid = 8, .parent = 7, .time = 25});
  living.add({.pid = 9, .entries = {{1, 2, 10, 10, "d"}}});
  living.forget_unused(100, [](int32_t pid) { return pid == 8; });
  EXPECT_EQ(names_kept_by(living), "bc");
  living.forget_unused(100, [](int32_t) { return false; });
  EXPECT_EQ(names_kept_by(living), "");
}

}  // namespace
}  // namespace kvmprof::record
