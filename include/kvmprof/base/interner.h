// Equal values become one small integer, so that later stages compare and hash integers.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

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
// beside the vector would hold each value twice, and these tables are most of our memory.
template <typename Value, typename Id>
class Interner {
 public:
  Id intern(const Value& value) {
    const uint64_t hash = value.hash();
    const auto mask = static_cast<uint32_t>(slots_.size() - 1);
    const uint32_t tag = tag_of(hash);
    size_t place = hash & mask;
    for (; slots_[place] != 0; place = (place + 1) & mask) {
      const uint32_t index = (slots_[place] ^ tag) - 1;
      if (index < mask && values_[index] == value) return static_cast<Id>(index);
    }
    values_.push_back(value);
    slots_[place] = tag | static_cast<uint32_t>(values_.size());
    if (3 * values_.size() > 2 * slots_.size()) grow();
    return static_cast<Id>(values_.size() - 1);
  }

  // The reference lasts until the next value is added.
  const Value& operator[](Id id) const { return values_[index_of(id)]; }
  size_t size() const { return values_.size(); }
  const std::vector<Value>& values() const& { return values_; }
  std::vector<Value> values() && { return std::move(values_); }

 private:
  uint32_t tag_of(uint64_t hash) const {
    return static_cast<uint32_t>((hash >> 32) & ~(slots_.size() - 1));
  }

  void grow() {
    const size_t mask = (2 * slots_.size()) - 1;
    slots_ = std::vector<uint32_t>();
    slots_.resize(mask + 1);
    for (uint32_t count = 0; const Value& value : values_) {
      const uint64_t hash = value.hash();
      size_t place = hash & mask;
      while (slots_[place] != 0) place = (place + 1) & mask;
      slots_[place] = tag_of(hash) | ++count;
    }
  }

  // Zero when free. Otherwise a value's index plus one, below as much of its hash as has room.
  std::vector<uint32_t> slots_ = std::vector<uint32_t>(16);
  std::vector<Value> values_;
};

// An interned string: equal ones are the same object, so they compare by address.
using Name = const std::string*;

class NamePool {
 public:
  // The name lasts as long as the pool.
  Name intern(std::string_view text) {
    const size_t index = texts_.intern({storage_.emplace_back(text)});
    if (index + 1 < storage_.size()) storage_.pop_back();
    return &storage_[index];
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
