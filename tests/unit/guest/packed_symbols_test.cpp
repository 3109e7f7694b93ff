#include "kvmprof/guest/kernel/packed_symbols.h"

#include <gtest/gtest.h>

namespace kvmprof::guest {
namespace {

TEST(PackedSymbols, OfOneBuildShareTheirBytesWhereverKaslrPutsThem) {
  std::vector<SharedBytes> blocks;
  for (const uint64_t text : {0xffff'ffff'8100'0000, 0xffff'ffff'b620'0000}) {
    PackedSymbols symbols({{GuestVirtual(0x40), 'A', "per_cpu"},
                           {GuestVirtual(text - 16), 't', "early"},
                           {GuestVirtual(text), 'T', "_stext"}});
    symbols.deduplicate([&](SharedBytes block) {
      blocks.push_back(std::move(block));
      return blocks.front();
    });
    EXPECT_EQ(symbols.address_of("per_cpu"), GuestVirtual(0x40));
    EXPECT_EQ(symbols.address_of("early"), GuestVirtual(text - 16));
    EXPECT_EQ(symbols.address_of("late"), std::nullopt);
    EXPECT_EQ(symbols.unpack().at(2).name, "_stext");
  }
  EXPECT_EQ(as_text(blocks.at(0).bytes()), as_text(blocks.at(1).bytes()));
}

}  // namespace
}  // namespace kvmprof::guest
