#include <map>
#include <random>

#include <gtest/gtest.h>

#include "kvmprof/base/growing_array.h"
#include "kvmprof/base/interner.h"

namespace kvmprof::inline base {
namespace {

struct TreeNode {
  uint32_t parent;
  uint32_t label;

  bool operator==(const TreeNode&) const = default;
  uint64_t hash() const { return hash_of(parent, label); }
  size_t parent_index() const { return parent; }
};

struct Number {
  uint64_t value;

  bool operator==(const Number&) const = default;
  uint64_t hash() const { return hash_of(value, 0); }
};

// Long runs make the ids outgrow a small hash table, and short ones do the opposite.
TEST(Interner, NumbersTheNodesOfATreeAsAMapDoes) {
  for (const uint32_t depth : {2U, 12U, 700U}) {
    std::mt19937 chance(depth);
    Interner<TreeNode, uint32_t> tree;
    std::map<std::pair<uint32_t, uint32_t>, uint32_t> expected;
    tree.intern({UINT32_MAX, 0});
    for (uint32_t steps = 0, node = 0; steps < 50'000; ++steps) {
      if (chance() % depth == 0) node = 0;
      const auto label = static_cast<uint32_t>(chance() % 3);
      const uint32_t id = expected.try_emplace({node, label}, expected.size() + 1).first->second;
      node = tree.intern({node, label});
      ASSERT_EQ(node, id);
    }
    for (const auto& [edge, id] : expected) ASSERT_EQ(tree.intern({edge.first, edge.second}), id);
  }
}

TEST(Interner, GuessesNearlyEveryIdAndOnlyIdsThatExist) {
  constexpr uint32_t kCount = 10'000;
  Interner<Number, uint32_t> numbers;
  for (uint32_t value = 0; value < kCount; ++value) numbers.intern({value});
  uint32_t right = 0;
  for (uint32_t value = 0; value < 2 * kCount; ++value) {
    const std::optional<uint32_t> id = numbers.guess(Number{value}.hash());
    ASSERT_LT(id.value_or(0), kCount);
    right += id == value ? 1U : 0U;
  }
  EXPECT_GT(right, kCount - 100);
}

TEST(GrowingArray, KeepsItsItemsAndFillsGapsWithDefaults) {
  struct Item {
    int value = -1;
  };
  GrowingArray<Item> items;
  items.push_back({7});
  items.reach(100'000).value = 8;
  const GrowingArray<Item> copy = items;
  items.reach(0).value = 9;
  EXPECT_EQ(copy.size(), 100'001U);
  EXPECT_EQ(copy[0].value, 7);
  EXPECT_EQ(copy[99'999].value, -1);
  EXPECT_EQ(copy[100'000].value, 8);
  EXPECT_EQ(items.size(), 100'001U);
}

}  // namespace
}  // namespace kvmprof::inline base
