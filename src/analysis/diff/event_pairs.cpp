#include "kvmprof/analysis/diff/event_pairs.h"

#include <algorithm>
#include <map>

namespace kvmprof::analysis {
namespace {

std::string_view whole_name(std::string_view event) { return event; }

// "cycles:H" and "cycles:G" are what `kvm diff` is there to compare.
std::string_view without_modifiers(std::string_view event) {
  const size_t last_other = event.find_last_not_of("ukhIGHpPSDWeb");
  return last_other != std::string_view::npos && event[last_other] == ':'
             ? event.substr(0, last_other)
             : event;
}

}  // namespace

std::vector<std::optional<size_t>> pair_event_names(const std::vector<std::string_view>& events,
                                                    const std::vector<std::string_view>& others) {
  std::vector<std::optional<size_t>> partners(events.size());
  for (const auto name_of : {whole_name, without_modifiers}) {
    std::multimap<std::string_view, size_t> unpaired;
    for (size_t other = 0; other < others.size(); ++other) {
      if (std::ranges::count(partners, std::optional(other)) == 0) {
        unpaired.emplace(name_of(others[other]), other);
      }
    }
    for (size_t event = 0; event < events.size(); ++event) {
      const auto [first, end] = unpaired.equal_range(name_of(events[event]));
      if (partners[event] || first == end) continue;
      partners[event] = first->second;
      unpaired.erase(first);
    }
  }
  return partners;
}

}  // namespace kvmprof::analysis
