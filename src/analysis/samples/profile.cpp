#include "kvmprof/analysis/samples/profile.h"

#include <chrono>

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
  uint64_t hash = 0;
  for (const uint64_t id : ids_) hash = id == 0 ? hash + 1 : hash_of(hash ^ id);
  return hash_of(hash);
}

Profile::Profile(ProfileSettings settings, Filter& filter, size_t event_count)
    : settings_(std::move(settings)),
      extracted_(dimensions_to_extract(settings_.keys)),
      filter_(filter),
      last_key_id_(keys_.intern(last_key_)),
      draws_(static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count())),
      totals_(event_count) {}

std::optional<SampleKeyId> Profile::add(const resolve::ResolvedSample& sample,
                                        const Counts& counts) {
  if (const auto shorter = filter_.cut_callees(sample)) return add(*shorter, counts);
  const perfdata::Sample& fields = sample.fields;
  if (!filter_.in_scope(fields) || filter_.hides(sample.frame)) return std::nullopt;
  totals_[sample.event] += counts;
  has_guest_samples_ |= sample.task.vm != nullptr;
  if (!filter_.selects_task(fields, sample.task)) return std::nullopt;

  const SampleKeyId key = key_of(sample);
  const size_t index =
      entries_.intern({key, sample.frame, sample.stack, static_cast<uint16_t>(sample.event),
                       filter_.selects_code(sample)});
  if (index == counts_.size()) counts_.emplace_back();
  counts_[index] += counts;
  if (settings_.samples_per_row > 0) {
    reservoirs_.resize(counts_.size());
    reservoirs_[index].offer(hash_of(hash_of(++draws_), 0),
                             {fields.time, fields.pid, fields.tid, fields.cpu},
                             settings_.samples_per_row);
  }
  return key;
}

// Most samples have the key of the one before, which then need not be looked up.
SampleKeyId Profile::key_of(const resolve::ResolvedSample& sample) {
  bool changed = false;
  for (const Dimension* const dimension : extracted_) {
    const uint64_t id = dimension->extract(sample, settings_);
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
