#include "tasks/sent_maps_cache.h"

namespace kvmprof::guest {
namespace {

constexpr uint64_t kRetryNanoseconds = 1'000'000'000;

}  // namespace

SentMapsCache::~SentMapsCache() {
  while (!mms_.empty()) end_oldest();
}

SentMapsCache::Ranges SentMapsCache::ranges_of(const GuestMm& mm) {
  const std::scoped_lock lock(mutex_);
  SentMm* const known = find(mm);
  if (known == nullptr) return nullptr;
  if (!known->ranges) {
    std::vector<AddressRange> ranges;
    for (const auto& [end, entry] : known->entries) ranges.push_back(entry.vma.range);
    known->ranges = std::make_shared<const std::vector<AddressRange>>(std::move(ranges));
  }
  return known->ranges;
}

bool SentMapsCache::knows(const GuestMm& mm, const ExecutableVma& vma) {
  const std::scoped_lock lock(mutex_);
  const SentMm* const known = find(mm);
  return known != nullptr && known->find(vma) != nullptr;
}

void SentMapsCache::visit_code(
    const SampledVmas& seen,
    const std::function<void(const NamedVma&, std::optional<uint64_t>)>& visit) {
  const std::scoped_lock lock(mutex_);
  SentMm* const mm = find(seen.mm);
  if (mm == nullptr) return;
  for (const ExecutableVma& vma : seen.vmas) {
    if (const Entry* const entry = mm->find(vma)) visit(*entry, std::nullopt);
  }
  if (!seen.stack) return;
  const auto visit_at = [&](uint64_t address) {
    const auto entry = mm->first_in(range_of(address, 1));
    // An executable stack is full of pointers to its own data.
    if (entry == mm->entries.end() || entry->second.vma.range.contains(seen.stack->sp)) return;
    visit(entry->second, address);
  };
  visit_at(seen.stack->ip);
  for (ByteReader words(seen.stack->words); words.remaining() >= seen.stack->word_size;) {
    visit_at(words.word(seen.stack->word_size));
  }
}

SentMapsCache::Wants SentMapsCache::wants(const SampledVmas& seen, uint64_t time) {
  const std::scoped_lock lock(mutex_);
  SentMm& mm = use(seen.mm);
  Wants wants;
  bool has_changed = std::exchange(mm.code_pages, seen.mm.code_pages) != seen.mm.code_pages ||
                     would_remove(mm, seen, {});
  for (const ExecutableVma& vma : seen.vmas) {
    const Entry* const entry = mm.find(vma);
    has_changed |= entry == nullptr;
    if (entry == nullptr || (!entry->is_complete && time > entry->read_at + kRetryNanoseconds)) {
      wants.vmas.push_back(vma);
    }
  }
  if (has_changed) mm.surveyed_until = 0;
  wants.survey_from = mm.surveyed_until;
  return wants;
}

SampledMm SentMapsCache::enter(const SampledVmas& seen, const Findings& findings, uint64_t time) {
  const std::scoped_lock lock(mutex_);
  SentMm& mm = use(seen.mm);
  // Another vCPU's later sample may have come first. What was told for that must go on holding.
  if (time < mm.last_removal || (time < mm.last_sample && would_remove(mm, seen, findings))) {
    return {};
  }
  mm.last_sample = std::max(mm.last_sample, time);
  mm.surveyed_until = findings.surveyed_until.value_or(mm.surveyed_until);
  for (const uint64_t unmapped : seen.unmapped_addresses)
    remove(mm, range_of(unmapped, 1), {}, time);
  for (const NamedVma& code : findings.code) add(mm, code, time);
  if (time < mm.last_told) {
    for (auto& [end, entry] : mm.entries) {
      if (time < entry.told_at) tell(mm, entry, time);
    }
  }

  SampledMm sampled{.number = mm.number};
  for (const ExecutableVma& vma : seen.vmas) {
    const Entry* const entry = mm.find(vma);
    if (entry == nullptr) return {};
    // Many programs never touch their vdso, which is no file.
    sampled.lacks_first_page |= !entry->is_complete && vma.file && !entry->named.path.empty();
  }
  return sampled;
}

SentMapsCache::SentMm* SentMapsCache::find(const GuestMm& mm) {
  const auto found = by_id_.find(mm.id);
  return found != by_id_.end() ? &*found->second : nullptr;
}

SentMapsCache::SentMm& SentMapsCache::use(const GuestMm& mm) {
  while (mms_.size() > kMaxMms || vma_count_ > kMaxVmas) end_oldest();
  const auto [found, is_new] = by_id_.try_emplace(mm.id);
  if (is_new) {
    mms_.push_front({.id = mm.id, .number = listener_.begin_mm()});
    found->second = mms_.begin();
  }
  mms_.splice(mms_.begin(), mms_, found->second);
  return mms_.front();
}

void SentMapsCache::end_oldest() {
  const SentMm& oldest = mms_.back();
  listener_.end_mm(oldest.number);
  vma_count_ -= oldest.entries.size();
  by_id_.erase(oldest.id);
  mms_.pop_back();
}

bool SentMapsCache::would_remove(SentMm& mm, const SampledVmas& seen, const Findings& findings) {
  const auto has_code_in = [&](AddressRange range) {
    return mm.first_in(range) != mm.entries.end();
  };
  return std::ranges::any_of(
             seen.unmapped_addresses,
             [&](uint64_t unmapped) { return has_code_in(range_of(unmapped, 1)); }) ||
         std::ranges::any_of(findings.code, [&](const NamedVma& code) {
           return mm.find(code.vma) == nullptr && has_code_in(code.vma.range);
         });
}

// The listener must keep no name that is not here, since nothing would check that again.
void SentMapsCache::remove(SentMm& mm, AddressRange range, AddressRange replaced, uint64_t time) {
  for (auto old = mm.first_in(range); old != mm.entries.end(); old = mm.first_in(range)) {
    const AddressRange gone = old->second.vma.range;
    if (gone.start < replaced.start || gone.end > replaced.end) {
      listener_.add_code(mm.number, {.range = gone}, time);
    }
    mm.entries.erase(old);
    --vma_count_;
    mm.ranges = nullptr;
    mm.last_removal = time;
  }
}

void SentMapsCache::add(SentMm& mm, const NamedVma& code, uint64_t time) {
  const AddressRange range = code.vma.range;
  const bool is_new = mm.find(code.vma) == nullptr;
  if (is_new) {
    remove(mm, range, range, time);
    ++vma_count_;
    mm.ranges = nullptr;
  }
  Entry& entry = mm.entries[range.end];
  entry.read_at = time;
  const bool tells_less = code.named.path.empty() || (entry.is_complete && !code.is_complete);
  if (!is_new && tells_less) return;
  const bool is_news = is_new || entry.named != code.named;
  static_cast<NamedVma&>(entry) = code;
  if (is_news) tell(mm, entry, time);
}

void SentMapsCache::tell(SentMm& mm, Entry& entry, uint64_t time) {
  listener_.add_code(mm.number, entry.named, time);
  entry.told_at = time;
  mm.last_told = std::max(mm.last_told, time);
}

}  // namespace kvmprof::guest
