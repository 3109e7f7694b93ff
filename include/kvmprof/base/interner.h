// Equal values become one small integer, so that later stages compare and hash integers.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include <absl/container/flat_hash_map.h>

namespace kvmprof {

template <typename Id>
constexpr size_t index_of(Id id) {
  return static_cast<size_t>(id);
}

// Ids count up from zero in order of first appearance.
template <typename Value, typename Id>
class Interner {
 public:
  Id intern(const Value& value) {
    const auto [entry, added] = ids_.try_emplace(value, static_cast<Id>(values_.size()));
    if (added) values_.push_back(value);
    return entry->second;
  }

  // The reference lasts until the next value is added.
  const Value& operator[](Id id) const { return values_[index_of(id)]; }
  size_t size() const { return values_.size(); }
  const std::vector<Value>& values() const { return values_; }

 private:
  absl::flat_hash_map<Value, Id> ids_;
  std::vector<Value> values_;
};

// An interned string: equal ones are the same object, so they compare by address.
using Name = const std::string*;

class NamePool {
 public:
  // The name lasts as long as the pool.
  Name intern(std::string_view text) {
    if (const auto found = names_.find(text); found != names_.end()) return found->second;
    const Name name = &storage_.emplace_back(text);
    names_.emplace(*name, name);
    return name;
  }

 private:
  std::deque<std::string> storage_;
  absl::flat_hash_map<std::string_view, Name, std::hash<std::string_view>> names_;
};

}  // namespace kvmprof
