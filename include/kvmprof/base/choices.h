// The fixed words that a value may be. A table of them is any range of rows that have a `name`;
// parsing, help and completion all read that one table.
#pragma once

#include <string_view>
#include <vector>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::inline base {

template <typename T>
struct Choice {
  std::string_view name;
  T value;
};

using ChoiceNames = std::vector<std::string_view>;

ChoiceNames choice_names(const auto& rows) {
  ChoiceNames names;
  for (const auto& row : rows) names.emplace_back(row.name);
  return names;
}

[[noreturn]] inline void refuse_choice(std::string_view text, const ChoiceNames& names) {
  fail_usage("'{}' is not a choice; choose from {}", printable(text), join(names, ", "));
}

// The row of that name. Throws UsageError.
const auto& choose(const auto& rows, std::string_view text) {
  for (const auto& row : rows) {
    if (row.name == text) return row;
  }
  refuse_choice(text, choice_names(rows));
}

}  // namespace kvmprof::inline base
