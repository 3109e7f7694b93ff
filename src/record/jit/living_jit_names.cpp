#include "jit/living_jit_names.h"

#include <algorithm>
#include <ranges>

namespace kvmprof::record {

void LivingJitNames::add(const perfdata::JitNames& names) {
  perfdata::JitNames& kept = sources_[{names.pid, names.time, names.is_from_dump}].names;
  auto entries = std::move(kept.entries);
  entries.insert(entries.end(), names.entries.begin(), names.entries.end());
  kept = names;
  kept.entries = std::move(entries);
}

void LivingJitNames::forget_unused(uint64_t settled, const std::function<bool(int32_t)>& is_alive) {
  const auto time_of_process = [&](int32_t pid, uint64_t time) -> std::optional<uint64_t> {
    const auto after = sources_.upper_bound({pid, time, true});
    if (after == sources_.begin() || std::prev(after)->second.names.pid != pid) return std::nullopt;
    return std::prev(after)->second.names.time;
  };
  // The processes that are needed, each with the times at which its needed children were forked.
  std::map<std::pair<int32_t, uint64_t>, std::set<uint64_t>> needed;
  for (const auto& [key, source] : sources_) {
    const perfdata::JitNames* names = &source.names;
    const bool runs = is_alive(names->pid) && time_of_process(names->pid, settled) == names->time;
    if (!runs && names->time < settled) continue;
    needed.try_emplace({names->pid, names->time});
    while (const auto time = time_of_process(names->parent, names->time)) {
      if (!needed[{names->parent, *time}].insert(names->time).second) break;
      names = &sources_.lower_bound({names->parent, *time, false})->second.names;
    }
  }
  for (auto source = sources_.begin(); source != sources_.end();) {
    const auto forks = needed.find({source->second.names.pid, source->second.names.time});
    if (forks != needed.end()) tidy(source->second, settled, forks->second);
    source = forks == needed.end() ? sources_.erase(source) : std::next(source);
  }
}

// Goes from the newest entry to the oldest. One that a later one overlaps is of code that was
// freed, unless a child still has it.
void LivingJitNames::tidy(Source& source, uint64_t settled, const std::set<uint64_t>& forks) {
  constexpr size_t kMaxEntries = size_t{1} << 20;
  auto& entries = source.names.entries;
  if (entries.size() <= source.size_when_tidied + (source.size_when_tidied / 8)) return;
  struct Occupant {
    uint64_t start;
    uint64_t since;
  };
  std::map<uint64_t, Occupant> by_end;
  std::vector<perfdata::JitNames::Entry> kept;
  size_t unsettled = 0;
  for (perfdata::JitNames::Entry& entry : std::views::reverse(entries)) {
    const auto later = by_end.upper_bound(entry.start);
    if (later != by_end.end() && later->second.start < entry.end) {
      const auto fork = forks.lower_bound(entry.earliest);
      const uint64_t freed = later->second.since;
      if (freed < settled && (fork == forks.end() || *fork >= freed)) continue;
      ++unsettled;
      if (later->first == entry.end && later->second.start == entry.start)
        later->second.since = entry.latest;
    } else {
      by_end[entry.end] = {entry.start, entry.latest};
    }
    if (kept.size() < kMaxEntries) kept.push_back(std::move(entry));
  }
  std::ranges::reverse(kept);
  entries = std::move(kept);
  source.size_when_tidied = entries.size() - std::min(entries.size(), unsettled);
}

void LivingJitNames::encode(ByteBuffer& out) const {
  for (const auto& [key, source] : sources_) perfdata::encode_extension(source.names, 0, out);
}

}  // namespace kvmprof::record
