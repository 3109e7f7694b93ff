#include "table/row_assigner.h"

#include <algorithm>

namespace kvmprof::analysis {

std::optional<MergedSamples> MergedSamples::of(const Profile::Entry& entry, Paths& paths) {
  if (!paths.settings().zoom.holds(paths.profile().key(entry.key))) return std::nullopt;
  return MergedSamples{.key = entry.key,
                       .location = paths.location_of(entry.frame),
                       .path = paths.path_of(entry.stack),
                       .frame = entry.frame,
                       .stack = entry.stack,
                       .mode = paths.store().stacks().frames[entry.frame].mode,
                       .selected = entry.selected && paths.is_in_zoom(entry.frame)};
}

std::span<const RowAssigner::Assignment> RowAssigner::assign(const MergedSamples& samples) {
  if (!set_key_of(samples)) return {};
  assignments_.clear();
  if (samples.selected) assignments_.push_back({row_at(samples.location), samples.location, 0});
  if (!paths_.settings().children) return assignments_;
  for (uint32_t index = 0; const CallId call : paths_.calls_on(samples.path)) {
    const PathNode& node = paths_.node(call);
    if (node.selected) assignments_.push_back({row_at(node.location), node.location, index});
    ++index;
  }
  return assignments_;
}

// False when they lack the parent that they need.
bool RowAssigner::set_key_of(const MergedSamples& samples) {
  if (index_of(samples.key) >= key_ids_.size()) key_ids_.resize(index_of(samples.key) + 1);
  std::optional<SampleKeyId>& known = key_ids_[index_of(samples.key)];
  if (known) {
    key_id_ = *known;
    return true;
  }
  SampleKey key = paths_.profile().key(samples.key).in_hindsight(paths_.store().comm_history());
  if (has_parents_) {
    const std::span<const CallId> path = paths_.calls_on(samples.path);
    const auto parent =
        std::ranges::find_if(path, [&](CallId call) { return paths_.node(call).is_parent; });
    if (parent != path.end()) {
      key[dimensions::kParent] = index_of(paths_.parent_function(paths_.node(*parent))) + 1;
    } else if (paths_.settings().needs_parent) {
      return false;
    }
  }
  set_key(key);
  if (!has_parents_) known = key_id_;
  return true;
}

uint32_t RowAssigner::row_of(const SampleKey& key, LocationId location) {
  set_key(key);
  return row_at(location);
}

void RowAssigner::set_key(const SampleKey& key) {
  key_id_ = keys_.intern(key);
  if (index_of(key_id_) == reduced_ids_.size())
    reduced_ids_.push_back(reduced_keys_.intern(key.reduced_to(paths_.settings().keys)));
}

uint32_t RowAssigner::row_at(LocationId location) {
  const SampleKeyId key = reduced_ids_[index_of(key_id_)];
  LastRow& last = last_rows_.reach(index_of(location));
  if (last.reduced_key != key) last = {key, rows_.intern({key, location})};
  return last.row;
}

}  // namespace kvmprof::analysis
