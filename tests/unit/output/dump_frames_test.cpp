#include "kvmprof/output/script/dump_frames.h"

#include <array>

#include <gtest/gtest.h>

#include "kvmprof/ksyms/parse/kernel_facts.h"

namespace kvmprof::output {
namespace {

TEST(DumpFrames, NamesAnAddressOnlyFromTheCodeThatHoldsIt) {
  const DumpedCode module{
      .owner = "ext4",
      .text = {GuestVirtual(0xffffffffc0001000), GuestVirtual(0xffffffffc0001200)},
      .names = ksyms::read_kallsyms_symbols(
          "ffffffffc0001000 t ext4_read\nffffffffc0001100 t ext4_write\n")};
  TextBuffer out;
  print_dump_frames(std::array<uint64_t, 2>{0xffffffffc0001010, 0xffffffffc0001200}, {&module, 1},
                    out);
  EXPECT_EQ(out.text(),
            "\tffffffffc0001010 ext4_read+0x10 ([ext4])\n"
            "\tffffffffc0001200 [unknown] ([unknown])\n");
}

}  // namespace
}  // namespace kvmprof::output
