#include "kvmprof/cli/parse/given_values.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include <fmt/core.h>

namespace kvmprof::cli {

void GivenValues::add(std::string setting, std::string option, Assignment assignment) {
  given_.push_back({std::move(assignment), std::move(setting), std::move(option)});
}

std::vector<GivenValues::Replaced> GivenValues::replaced() const {
  using Key = std::pair<std::string_view, std::string_view>;
  const auto shown = [](const Given& given) {
    return given.text.empty() ? given.option : fmt::format("{} {}", given.option, given.text);
  };
  std::map<Key, const Given*> last;  // by setting and aspect
  std::set<Key> seen;                // by setting and text
  std::vector<Replaced> replaced;
  for (const Given& given : given_ | std::views::reverse) {
    const bool is_new = seen.emplace(given.setting, given.text).second;
    auto later = last.find({given.setting, ""});
    if (later == last.end()) later = last.find({given.setting, given.aspect});
    if (later == last.end()) {
      if (!given.adds) last[{given.setting, given.aspect}] = &given;
    } else if (is_new && !given.text.empty()) {
      replaced.push_back({shown(given), shown(*later->second)});
    }
  }
  std::ranges::reverse(replaced);
  return replaced;
}

}  // namespace kvmprof::cli
