#include "tasks/sent_maps_cache.h"

#include <algorithm>

namespace kvmprof::guest {
namespace {

constexpr uint64_t kRetryNanoseconds = 1'000'000'000;

}  // namespace

const SentMapsCache::Entry* SentMapsCache::Space::find(const ExecutableVma& area) const {
  const auto found = entries.find(area.range.end);
  return found != entries.end() && found->second.area == area ? &found->second : nullptr;
}

SentMapsCache::Entries::iterator SentMapsCache::Space::first_in(AddressRange range) {
  const auto found = entries.upper_bound(range.start);
  return found != entries.end() && found->second.area.range.overlaps(range) ? found : entries.end();
}

SentMapsCache::~SentMapsCache() {
  while (!spaces_.empty()) end_oldest();
}

SentMapsCache::Ranges SentMapsCache::ranges_of(const UserSpace& space) {
  const std::scoped_lock lock(mutex_);
  Space* const known = find(space);
  if (known == nullptr) return nullptr;
  if (!known->ranges) {
    std::vector<AddressRange> ranges;
    for (const auto& [end, entry] : known->entries) ranges.push_back(entry.area.range);
    known->ranges = std::make_shared<const std::vector<AddressRange>>(std::move(ranges));
  }
  return known->ranges;
}

bool SentMapsCache::knows(const UserSpace& space, const ExecutableVma& area) {
  const std::scoped_lock lock(mutex_);
  const Space* const known = find(space);
  return known != nullptr && known->find(area) != nullptr;
}

SentMapsCache::Wants SentMapsCache::wants(const SampledVmas& sighting, uint64_t time) {
  const std::scoped_lock lock(mutex_);
  Space& space = use(sighting.space);
  Wants wants;
  bool has_changed =
      std::exchange(space.code_pages, sighting.space.code_pages) != sighting.space.code_pages ||
      would_remove(space, sighting, {});
  for (const ExecutableVma& area : sighting.areas) {
    const Entry* const entry = space.find(area);
    has_changed |= entry == nullptr;
    if (entry == nullptr || (!entry->is_complete && time > entry->read_at + kRetryNanoseconds)) {
      wants.areas.push_back(area);
    }
  }
  if (has_changed) space.surveyed_until = 0;
  wants.survey_from = space.surveyed_until;
  return wants;
}

SampledSpace SentMapsCache::enter(const SampledVmas& sighting, const Findings& findings,
                                  uint64_t time) {
  const std::scoped_lock lock(mutex_);
  Space& space = use(sighting.space);
  // Another vCPU's later sample may have come first. What was told for that must go on holding.
  if (time < space.last_removal ||
      (time < space.last_sample && would_remove(space, sighting, findings))) {
    return {};
  }
  space.last_sample = std::max(space.last_sample, time);
  space.surveyed_until = findings.surveyed_until.value_or(space.surveyed_until);
  for (const uint64_t stray : sighting.strays) remove(space, range_of(stray, 1), {}, time);
  for (const NamedVma& code : findings.code) add(space, code, time);
  if (time < space.last_told) {
    for (auto& [end, entry] : space.entries) {
      if (time < entry.told_at) tell(space, entry, time);
    }
  }

  SampledSpace sampled{.number = space.number};
  for (const ExecutableVma& area : sighting.areas) {
    const Entry* const entry = space.find(area);
    if (entry == nullptr) return {};
    // Many programs never touch their vdso, which is no file.
    sampled.lacks_first_page |= !entry->is_complete && entry->named.path.starts_with('/');
  }
  return sampled;
}

SentMapsCache::Space* SentMapsCache::find(const UserSpace& space) {
  const auto found = by_id_.find(space.id);
  return found != by_id_.end() ? &*found->second : nullptr;
}

SentMapsCache::Space& SentMapsCache::use(const UserSpace& space) {
  while (spaces_.size() > kMaxSpaces || area_count_ > kMaxAreas) end_oldest();
  const auto [found, is_new] = by_id_.try_emplace(space.id);
  if (is_new) {
    spaces_.push_front({.id = space.id, .number = listener_.begin_space()});
    found->second = spaces_.begin();
  }
  spaces_.splice(spaces_.begin(), spaces_, found->second);
  return spaces_.front();
}

void SentMapsCache::end_oldest() {
  const Space& oldest = spaces_.back();
  listener_.end_space(oldest.number);
  area_count_ -= oldest.entries.size();
  by_id_.erase(oldest.id);
  spaces_.pop_back();
}

bool SentMapsCache::would_remove(Space& space, const SampledVmas& sighting,
                                 const Findings& findings) {
  const auto has_code_in = [&](AddressRange range) {
    return space.first_in(range) != space.entries.end();
  };
  return std::ranges::any_of(sighting.strays,
                             [&](uint64_t stray) { return has_code_in(range_of(stray, 1)); }) ||
         std::ranges::any_of(findings.code, [&](const NamedVma& code) {
           return space.find(code.area) == nullptr && has_code_in(code.area.range);
         });
}

// The listener must keep no name that is not here, since nothing would check that again.
void SentMapsCache::remove(Space& space, AddressRange range, AddressRange replaced, uint64_t time) {
  for (auto old = space.first_in(range); old != space.entries.end(); old = space.first_in(range)) {
    const AddressRange gone = old->second.area.range;
    if (gone.start < replaced.start || gone.end > replaced.end) {
      listener_.add_code(space.number, {.range = gone}, time);
    }
    space.entries.erase(old);
    --area_count_;
    space.ranges = nullptr;
    space.last_removal = time;
  }
}

void SentMapsCache::add(Space& space, const NamedVma& code, uint64_t time) {
  const AddressRange range = code.area.range;
  const bool is_new = space.find(code.area) == nullptr;
  if (is_new) {
    remove(space, range, range, time);
    ++area_count_;
    space.ranges = nullptr;
  }
  Entry& entry = space.entries[range.end];
  entry.read_at = time;
  const bool tells_less = code.named.path.empty() || (entry.is_complete && !code.is_complete);
  if (!is_new && tells_less) return;
  const bool is_news = is_new || entry.named != code.named;
  static_cast<NamedVma&>(entry) = code;
  if (is_news) tell(space, entry, time);
}

void SentMapsCache::tell(Space& space, Entry& entry, uint64_t time) {
  listener_.add_code(space.number, entry.named, time);
  entry.told_at = time;
  space.last_told = std::max(space.last_told, time);
}

}  // namespace kvmprof::guest
