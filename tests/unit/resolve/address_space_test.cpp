#include "kvmprof/resolve/machines/address_space.h"

#include <array>
#include <optional>
#include <random>

#include <gtest/gtest.h>

namespace kvmprof::resolve {
namespace {

constexpr uint64_t kSize = 200;

// For each address, the place that it maps to.
using Model = std::array<std::optional<uint64_t>, kSize>;

Model flatten(const AddressSpace& space) {
  Model places;
  for (uint64_t address = 0; address < kSize; ++address) {
    if (const Mapping* mapping = space.find(address))
      places[address] = mapping->dso_offset_of(address);
  }
  return places;
}

TEST(AddressSpace, FollowsANaiveModelWhileItsCopiesStayAsTheyWere) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  AddressSpace space;
  Model model;
  for (uint64_t change = 1; change <= 2000; ++change) {
    const AddressSpace copy = space;
    const Model before = model;
    const uint64_t start = random() % kSize;
    const AddressRange range{start, std::min(kSize, start + random() % 30)};
    const bool unmaps = random() % 4 == 0;
    unmaps ? space.unmap(range) : space.map({range, change * 1000});
    for (uint64_t address = range.start; address < range.end; ++address) {
      model[address] = unmaps ? std::nullopt : std::optional(change * 1000 + address - start);
    }
    ASSERT_EQ(flatten(space), model) << "change " << change;
    ASSERT_EQ(flatten(copy), before) << "change " << change;
  }
}

TEST(AddressSpace, TakesManyMappingsThatCutUpOne) {
  AddressSpace space;
  space.map({{0, UINT64_MAX}, 0});
  for (uint64_t start = 0; start < 40'000; start += 2) space.map({{start, start + 1}, 7});
  EXPECT_EQ(space.find(39'998)->dso_offset_of(39'998), 7U);
  EXPECT_EQ(space.find(39'997)->dso_offset_of(39'997), 39'997U);
  EXPECT_EQ(space.find(UINT64_MAX), nullptr);
}

}  // namespace
}  // namespace kvmprof::resolve
