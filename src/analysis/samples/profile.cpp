#include "kvmprof/analysis/samples/profile.h"

#include <chrono>

#include "details/examiner.h"

namespace kvmprof::analysis {
namespace {

// The VM is always among them, since whether there is a VM column is known only at the end.
std::vector<const Dimension*> dimensions_to_extract(const SortKeys& keys) {
  SortKeys kept = {dimensions::kVm};
  add_keys(kept, keys);
  for (const SortKey key : keys) {
    if (key.dimension && key.dimension->shows_comm) add_keys(kept, {dimensions::kComm});
  }
  std::vector<const Dimension*> extracted;
  for (const SortKey key : kept) {
    if (key.dimension && key.dimension->extract) extracted.push_back(key.dimension);
  }
  return extracted;
}

}  // namespace

uint64_t RareIds::get(const Dimension& dimension) const {
  if (!ids_) return 0;
  const auto found = std::ranges::find(*ids_, &dimension, &Ids::value_type::first);
  return found == ids_->end() ? 0 : found->second;
}

uint64_t& RareIds::find_or_add(const Dimension& dimension) {
  if (!ids_) ids_ = std::make_unique<Ids>();
  const auto found = std::ranges::find(*ids_, &dimension, &Ids::value_type::first);
  return found == ids_->end() ? ids_->emplace_back(&dimension, 0).second : found->second;
}

bool RareIds::is_within(const RareIds& other) const {
  const auto agrees = [&](const auto& entry) { return other.get(*entry.first) == entry.second; };
  return !ids_ || std::ranges::all_of(*ids_, agrees);
}

// Neither the order nor an id of zero may matter.
uint64_t RareIds::hash() const {
  if (!ids_) return 0;
  uint64_t sum = 0;
  for (const auto& [dimension, id] : *ids_) sum += id == 0 ? 0 : hash_of(dimension, id);
  return sum;
}

SampleKey SampleKey::in_hindsight(const resolve::CommHistory& history) const {
  SampleKey key = *this;
  if (!vm()) key[dimensions::kComm] = id_of(history.in_hindsight(comm()));
  return key;
}

SampleKey SampleKey::reduced_to(const SortKeys& keys) const {
  SampleKey reduced;
  for (const SortKey key : keys) {
    if (!key.dimension || key.dimension->locate) continue;
    const uint64_t id = reduced[*key.dimension] = (*this)[*key.dimension];
    if (key.dimension->is_per_vm && id != 0) reduced[dimensions::kVm] = id_of(vm());
  }
  return reduced;
}

uint64_t SampleKey::hash() const {
  uint64_t hash = rare_.hash();
  for (const uint64_t id : ids_) hash = id == 0 ? hash + 1 : hash_of(hash ^ id);
  return hash_of(hash);
}

Profile::Profile(ProfileSettings settings, Filter& filter, size_t event_count)
    : settings_(std::move(settings)),
      extracted_(dimensions_to_extract(settings_.keys)),
      filter_(filter),
      examiner_(Examiner::is_needed(settings_) ? std::make_shared<Examiner>(settings_, filter)
                                               : nullptr),
      last_key_id_(keys_.intern(last_key_)),
      draws_(static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count())),
      totals_(event_count) {}

bool Profile::count(const resolve::ResolvedSample& sample, Counts counts,
                    const Particulars* particulars, std::optional<bool> selected) {
  if (const auto shorter = filter_.cut_callees(sample))
    return count(*shorter, counts, particulars, selected);
  const perfdata::Sample& fields = sample.fields;
  if (!filter_.in_scope(fields) || filter_.hides(sample.frame)) return false;
  totals_[sample.event] += counts;
  has_guest_samples_ |= sample.task.vm != nullptr;
  if (!filter_.selects_task(fields, sample.task)) return false;

  const SampleKeyId key = key_of(sample, particulars);
  // As in perf, filters go by a branch's sample, and the keys of code by its target.
  const resolve::FrameId frame =
      particulars && particulars->branch ? particulars->branch->target.frame : sample.frame;
  tally_.add({key, frame, sample.stack, static_cast<uint16_t>(sample.event),
              selected ? *selected : filter_.selects_code(sample)},
             counts);
  if (settings_.samples_per_row > 0) {
    const size_t index = tally_.settle();
    reservoirs_.resize(tally_.counts.size());
    reservoirs_[index].offer(hash_of(hash_of(++draws_), 0),
                             {fields.time, fields.pid, fields.tid, fields.cpu},
                             settings_.samples_per_row);
  }
  return true;
}

[[gnu::always_inline]] inline void Profile::Tally::add(Entry entry, Counts more) {
  if (waiting_count == waiting.size()) settle();
  const uint64_t hash = entry.hash();
  entries.prefetch(hash);
  waiting[waiting_count++] = {entry, more, hash};
}

size_t Profile::Tally::settle() {
  const std::span<const Waiting> due = std::span(waiting).first(std::exchange(waiting_count, 0));
  for (const Waiting& sample : due) {
    if (const auto index = entries.guess(sample.hash)) counts.prefetch(*index);
  }
  size_t index = 0;
  for (const Waiting& sample : due) {
    index = entries.intern(sample.entry);
    counts.reach(index) += sample.counts;
  }
  return index;
}

void Profile::examine(const resolve::ResolvedSample& sample, const ItemVisitor& visit) {
  if (filter_.in_scope(sample.fields)) examiner_->for_each_item(sample, visit);
}

const BranchTally& Profile::branch_tally() const { return examiner_->branch_tally(); }

Name Profile::remark(resolve::FrameId frame) const {
  return examiner_ ? examiner_->remark(frame) : nullptr;
}

// Most samples have the key of the one before, which then need not be looked up.
SampleKeyId Profile::key_of(const resolve::ResolvedSample& sample, const Particulars* particulars) {
  bool changed = false;
  for (const Dimension* const dimension : extracted_) {
    const uint64_t id = dimension->id_of(sample, settings_);
    changed |= std::exchange(last_key_[*dimension], id) != id;
  }
  for (size_t index = 0; particulars && index < settings_.keys.size(); ++index) {
    const Dimension* const dimension = settings_.keys[index].dimension;
    if (!dimension || !dimension->examine) continue;
    const uint64_t id = dimension->examine({sample, *particulars, *examiner_});
    changed |= std::exchange(last_key_[*dimension], id) != id;
  }
  if (changed) last_key_id_ = keys_.intern(last_key_);
  return last_key_id_;
}

NameCoverage Profile::name_coverage() const {
  NameCoverage coverage;
  for_each([&](const Entry& entry, const Counts& counts) {
    if (entry.selected) coverage.add(entry.frame, key(entry.key).vm(), counts.samples);
  });
  return coverage;
}

}  // namespace kvmprof::analysis
