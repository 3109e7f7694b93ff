#include "parse/suggestion.h"

#include <algorithm>
#include <vector>

#include <fmt/core.h>

#include "kvmprof/base/text.h"

namespace kvmprof::cli {
namespace {

constexpr size_t kMostSlips = 2;

// A slip adds, drops or changes a letter, or swaps two neighbours.
size_t slips_between(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> slips(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& least = slips[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      least = std::min({slips[i - 1][j] + 1, slips[i][j - 1] + 1,
                        slips[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        least = std::min(least, slips[i - 2][j - 2] + 1);
      }
    }
  }
  return slips.back().back();
}

// A word that was cut short, or that lacks the word before it, is as near as can be.
size_t distance(std::string_view typed, std::string_view word) {
  const bool is_part = word.starts_with(typed) || word.ends_with(fmt::format(" {}", typed));
  return is_part && !typed.empty() ? 0 : slips_between(typed, word);
}

}  // namespace

std::string suggestion_for(std::string_view typed, const ChoiceNames& known) {
  const size_t letters = typed.size() - std::min(typed.find_first_not_of('-'), typed.size());
  size_t least = std::min(letters / 3, kMostSlips);
  std::vector<std::string_view> nearest;
  for (const std::string_view word : known) {
    const size_t slips = distance(typed, word);
    if (slips > least || std::ranges::count(nearest, word) > 0) continue;
    if (slips < least) nearest.clear();
    least = slips;
    nearest.emplace_back(word);
  }
  return nearest.empty() ? "" : fmt::format("; did you mean '{}'?", join(nearest, "' or '"));
}

void refuse_subcommand(std::string_view command, std::string_view typed, const ChoiceNames& known) {
  fail_usage("'{}' takes one of: {}{}", command, join(known, ", "), suggestion_for(typed, known));
}

}  // namespace kvmprof::cli
