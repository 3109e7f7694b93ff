#include "table/row_selection.h"

#include <algorithm>

namespace kvmprof::analysis {

RowSelection::RowSelection(const Profile& profile, const HistogramSettings& settings,
                           std::span<const Row* const> rows, Filter& filter,
                           resolve::SymbolStore& store)
    : profile_(profile),
      settings_(settings),
      store_(store),
      paths_(profile, settings, filter, store),
      mask_(settings.keys) {
  for (const Row* const row : rows) add(*row);
}

void RowSelection::add(const Row& row) {
  if (row.below().empty()) keys_.insert({mask_.apply(*row.origin), *row.location});
  for (const Row& lower : row.below()) add(lower);
}

bool RowSelection::holds(const Profile::Entry& entry) {
  SampleKey origin = profile_.origin(entry.origin);
  if (!is_in_zoom(origin, settings_.zoom)) return false;
  if (!origin.vm) origin.comm = store_.comm_history().in_hindsight(origin.comm);
  if (has(settings_.keys, SortKey::Parent)) {
    paths_.list_steps(paths_.path_of(entry.stack), steps_);
    if (settings_.call_graph.order == CallGraphSettings::Order::Caller)
      std::ranges::reverse(steps_);
    const auto parent = std::ranges::find_if(steps_, &PathNode::is_parent);
    if (parent != steps_.end()) origin.parent = paths_.name_of(parent->call);
  }
  origin = mask_.apply(origin);

  const auto has_row = [&](LocationId location) {
    return keys_.contains({origin, paths_.location(location)});
  };
  if (entry.selected && paths_.is_in_zoom(entry.frame) &&
      has_row(paths_.location_of(entry.frame))) {
    return true;
  }
  if (!settings_.children) return false;
  paths_.list_steps(paths_.path_of(entry.stack), steps_);
  return std::ranges::any_of(
      steps_, [&](const PathNode& step) { return step.selected && has_row(step.location); });
}

}  // namespace kvmprof::analysis
