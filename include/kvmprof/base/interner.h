// Equal values become one small integer, so that later stages compare and hash integers.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "kvmprof/base/growing_array.h"
#include "kvmprof/base/prefetch.h"

namespace kvmprof::inline base {

template <typename Id>
constexpr size_t index_of(Id id) {
  return static_cast<size_t>(id);
}

// Mixes integers, enums and pointers. The address of a constant differs from run to run, which
// keeps a recording from choosing values that collide.
template <typename... Parts>
uint64_t hash_of(Parts... parts) {
  static constexpr uint64_t kMultiplier = 0x9e3779b97f4a7c15;
  auto hash = static_cast<uint64_t>(reinterpret_cast<uintptr_t>(&kMultiplier));
  const auto mix = [&hash]<typename Part>(Part part) {
    __uint128_t product = kMultiplier;
    if constexpr (std::is_pointer_v<Part>) {
      product *= hash ^ reinterpret_cast<uintptr_t>(part);
    } else {
      product *= hash ^ static_cast<uint64_t>(part);
    }
    hash = static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  };
  (mix(parts), ...);
  return hash;
}

// Ids count up from zero in order of first appearance. A value needs == and hash(). A hash map
// beside the array would hold each value twice, and these tables are most of our memory.
//
// A value that is a node of a tree also has parent_index(), which is below its own. A new stack
// adds a run of nodes, each right behind its parent. Those are found by looking there, so the hash
// table lists only the nodes at which a run branches off.
template <typename Value, typename Id>
class Interner {
 public:
  Id intern(const Value& value) {
    return intern(value, [&]() -> const Value& { return value; });
  }

  // For a value that only refers to its contents. If it is new, `keep` makes an equal one that
  // lasts.
  Id intern(const Value& value, const auto& keep) {
    if constexpr (kIsTree) {
      const size_t behind_parent = value.parent_index() + 1;
      if (behind_parent == size()) return append(keep());
      if (behind_parent < size() && values_[behind_parent] == value)
        return static_cast<Id>(behind_parent);
    }
    const uint64_t hash = value.hash();
    const uint32_t tag = tag_of(hash);
    size_t place = home_of(hash);
    for (; slots_[place] != 0; place = home_of(place + 1)) {
      const uint32_t index = (slots_[place] ^ tag) - 1;
      if (index < index_mask_ && values_[index] == value) return static_cast<Id>(index);
    }
    values_.push_back(keep());
    slots_[place] = tag | static_cast<uint32_t>(size());
    ++listed_;
    return last_id();
  }

  // A look-up in a large table waits for memory twice. To wait for many at once, call prefetch()
  // for each, then guess() for each, and only then intern().
  void prefetch(uint64_t hash) const { prefetch_line(&slots_[home_of(hash)]); }
  // The id that a value with this hash most likely has. Prefetches that value.
  std::optional<Id> guess(uint64_t hash) const {
    for (size_t place = home_of(hash); slots_[place] != 0; place = home_of(place + 1)) {
      const uint32_t index = (slots_[place] ^ tag_of(hash)) - 1;
      if (index >= index_mask_) continue;
      prefetch_line(&values_[index]);
      return static_cast<Id>(index);
    }
    return std::nullopt;
  }

  // The reference lasts until the next value is added.
  const Value& operator[](Id id) const { return values_[index_of(id)]; }
  size_t size() const { return values_.size(); }
  std::span<const Value> values() const { return values_; }

 private:
  static constexpr bool kIsTree = requires(const Value& value) { value.parent_index(); };

  size_t home_of(uint64_t hash) const { return hash & (slots_.size() - 1); }
  uint32_t tag_of(uint64_t hash) const { return static_cast<uint32_t>(hash >> 32) & ~index_mask_; }

  Id append(const Value& value) {
    values_.push_back(value);
    return last_id();
  }

  // Makes room for the next value as well.
  Id last_id() {
    if (3 * listed_ > 2 * slots_.size() || size() >= index_mask_) [[unlikely]] {
      rebuild();
    }
    return static_cast<Id>(size() - 1);
  }

  [[gnu::noinline]] void rebuild() {
    const size_t slot_count = std::max(slots_.size(), std::bit_ceil(2 * listed_));
    slots_ = std::vector<uint32_t>();
    slots_.resize(slot_count);
    index_mask_ = static_cast<uint32_t>(std::bit_ceil(4 * size()) - 1);
    for (uint32_t count = 0; const Value& value : values_) {
      ++count;
      if constexpr (kIsTree) {
        if (value.parent_index() + 2 == count) continue;
      }
      const uint64_t hash = value.hash();
      size_t place = home_of(hash);
      while (slots_[place] != 0) place = home_of(place + 1);
      slots_[place] = tag_of(hash) | count;
    }
  }

  // Zero when free. Otherwise a value's index plus one, below as much of its hash as has room.
  std::vector<uint32_t> slots_ = std::vector<uint32_t>(16);
  uint32_t index_mask_ = 63;
  size_t listed_ = 0;  // in the slots
  std::conditional_t<std::is_trivially_copyable_v<Value>, GrowingArray<Value>, std::vector<Value>>
      values_;
};

// An interned string: equal ones are the same object, so they compare by address.
using Name = const std::string*;

class NamePool {
 public:
  // The name lasts as long as the pool.
  Name intern(std::string_view text) {
    return &storage_[texts_.intern({text}, [&] { return Text{storage_.emplace_back(text)}; })];
  }

 private:
  struct Text {
    std::string_view view;

    bool operator==(const Text&) const = default;
    uint64_t hash() const { return hash_of(std::hash<std::string_view>()(view)); }
  };

  std::deque<std::string> storage_;
  Interner<Text, size_t> texts_;
};

}  // namespace kvmprof::inline base
