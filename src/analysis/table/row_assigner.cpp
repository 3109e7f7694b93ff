#include "table/row_assigner.h"

#include <algorithm>

namespace kvmprof::analysis {

std::optional<MergedSamples> MergedSamples::of(const Profile::Entry& entry, Paths& paths) {
  if (!paths.settings().zoom.holds(paths.profile().key(entry.key))) return std::nullopt;
  return MergedSamples{.key = entry.key,
                       .location = paths.location_of(entry.frame),
                       .path = paths.path_of(entry.stack),
                       .frame = entry.frame,
                       .mode = paths.store().stacks().frames[entry.frame].mode,
                       .selected = entry.selected && paths.is_in_zoom(entry.frame)};
}

std::span<const RowAssigner::Assignment> RowAssigner::assign(const MergedSamples& samples) {
  const HistogramSettings& settings = paths_.settings();
  paths_.list_nodes(samples.path, path_);
  SampleKey key = paths_.profile().key(samples.key).in_hindsight(paths_.store().comm_history());
  if (const auto parent = std::ranges::find_if(path_, &PathNode::is_parent);
      parent != path_.end()) {
    key[dimensions::kParent] = index_of(paths_.parent_function(*parent)) + 1;
  } else if (settings.needs_parent && has(settings.keys, dimensions::kParent)) {
    return {};
  }
  set_key(key);

  assignments_.clear();
  if (samples.selected)
    assignments_.push_back({row_at(samples.location), samples.location, samples.frame, 0});
  for (size_t index = 0; settings.children && index < path_.size(); ++index) {
    const PathNode& node = path_[index];
    if (node.selected)
      assignments_.push_back({row_at(node.location), node.location, node.frame, index});
  }
  return assignments_;
}

size_t RowAssigner::row_of(const SampleKey& key, LocationId location) {
  set_key(key);
  return row_at(location);
}

void RowAssigner::set_key(const SampleKey& key) {
  key_id_ = keys_.intern(key);
  if (index_of(key_id_) == reduced_ids_.size())
    reduced_ids_.push_back(reduced_keys_.intern(key.reduced_to(paths_.settings().keys)));
}

size_t RowAssigner::row_at(LocationId location) {
  return rows_.intern({reduced_ids_[index_of(key_id_)], location});
}

}  // namespace kvmprof::analysis
