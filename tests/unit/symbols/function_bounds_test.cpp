#include "kvmprof/symbols/elf/function_bounds.h"

#include <gtest/gtest.h>

namespace kvmprof::symbols {
namespace {

using namespace std::string_view_literals;

// Functions at 0x1000 and 0x1100 of 0x40 bytes each, and between their entries a CIE that fills a
// hole.
ByteBuffer frames_with_filler() {
  ByteBuffer frames;
  ByteWriter out(frames);
  const auto add_cie = [&](std::string_view fields) {
    out.u32(static_cast<uint32_t>(4 + fields.size()));
    out.u32(0);
    out.bytes(as_bytes(fields));
  };
  const auto add_function = [&](uint32_t start) {
    out.u32(12);
    out.u32(static_cast<uint32_t>(out.size()));
    out.u32(static_cast<uint32_t>(start - (0x9000 + out.size())));
    out.u32(0x40);
  };
  add_cie("\1zPLR\0\1\x78\x10\7\x9b\1\2\3\4\3\x1b"sv);
  add_function(0x1100);
  add_cie("\1\0\1\x78\x10\0\0\0\0\0\0\0"sv);
  add_function(0x1000);
  return frames;
}

TEST(FunctionBounds, CoverWhatEntriesCoverAndNothingBetween) {
  const ByteBuffer frames = frames_with_filler();
  const FunctionBounds bounds(ByteReader(frames), ElfAddress(0x9000), 8);
  for (const uint64_t start : {0x1000U, 0x1100U}) {
    EXPECT_EQ(bounds.start_of(ElfAddress(start - 1)), std::nullopt);
    EXPECT_EQ(bounds.start_of(ElfAddress(start)), ElfAddress(start));
    EXPECT_EQ(bounds.start_of(ElfAddress(start + 0x3f)), ElfAddress(start));
    EXPECT_EQ(bounds.start_of(ElfAddress(start + 0x40)), std::nullopt);
    EXPECT_EQ(bounds.end_of(ElfAddress(start + 1)), ElfAddress(start + 0x40));
    EXPECT_EQ(bounds.next_start(ElfAddress(start - 1)), ElfAddress(start));
  }
}

TEST(FunctionBounds, AnEntryThatIsCutOffCoversNothing) {
  ByteBuffer frames = frames_with_filler();
  frames.pop_back();
  const FunctionBounds bounds(ByteReader(frames), ElfAddress(0x9000), 8);
  EXPECT_EQ(bounds.start_of(ElfAddress(0x1000)), std::nullopt);
  EXPECT_EQ(bounds.start_of(ElfAddress(0x1100)), ElfAddress(0x1100));
}

}  // namespace
}  // namespace kvmprof::symbols
