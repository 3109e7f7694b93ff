#include "kvmprof/analysis/flame/flame_timeline.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/analysis/diff/difference.h"
#include "kvmprof/base/text.h"

#include "samples/stable_names.h"

namespace kvmprof::analysis {

using Kind = FlameLabel::Kind;

// Counts equal samples by slice of time. A recording's length is known only at its end, so slices
// double whenever there would be too many.
class FlameTimeline::SlicedSamples {
 public:
  struct Source {
    const resolve::RecordedVm* vm;
    Name comm;
    resolve::FrameId frame;
    resolve::StackId stack;
    SampleKeyId levels;
    uint16_t event;

    bool operator==(const Source&) const = default;
    uint64_t hash() const {
      return hash_of(comm, index_of(frame) << 32 | index_of(stack), index_of(levels) << 16 | event);
    }
  };

  SlicedSamples(SampleSelection& samples, const StackLevels& levels)
      : level_keys_(levels), is_in_order_(samples.is_in_time_order()) {
    samples.for_each([this](const resolve::ResolvedSample& sample) { add(sample); });
  }

  std::span<const Source> sources() const { return sources_.values(); }
  const LevelKeys& level_keys() const { return level_keys_; }
  uint64_t start_nanoseconds() const { return start_; }
  uint64_t slice_nanoseconds() const { return length_; }
  uint64_t slice_count() const { return last_ + 1; }

  // Gets the index of a source, a slice and their counts.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (size_t index = 0; index < counts_.size(); ++index)
      visit(keys_[index].source, keys_[index].slice, counts_[index]);
  }

 private:
  struct Key {
    uint32_t source;
    uint16_t slice;

    bool operator==(const Key&) const = default;
    uint64_t hash() const { return hash_of(uint64_t{source} << 16 | slice); }
  };

  // A sample that has no time counts for the present slice, as does a late one of a single
  // recording.
  void add(const resolve::ResolvedSample& sample) {
    const uint64_t time = sample.fields.time;
    if (start_ == 0) start_ = time;
    const bool has_own_slice = !is_in_order_ && time != 0;
    if (has_own_slice && time < start_) start_by(time);
    const uint64_t elapsed = std::max(time, start_) - start_;
    while (elapsed / length_ >= kMostSlices) double_slices();
    const auto slice = static_cast<uint16_t>(elapsed / length_);
    last_ = std::max(last_, slice);
    const Source source{
        sample.task.vm, sample.task.comm,          sample.frame,
        sample.stack,   level_keys_.id_of(sample), static_cast<uint16_t>(sample.event)};
    count({sources_.intern(source), has_own_slice ? slice : last_}, {sample.period, 1});
  }

  void count(Key key, const Counts& counts) {
    const size_t index = keys_.intern(key);
    if (index == counts_.size()) counts_.emplace_back();
    counts_[index] += counts;
  }

  void start_by(uint64_t time) {
    const auto missing = [&] { return ((start_ - time - 1) / length_) + 1; };
    while (missing() >= uint64_t{kMostSlices} - last_) double_slices();
    const uint64_t added = missing();
    renumber_slices([&](uint64_t slice) { return slice + added; });
    start_ -= std::min(start_ - 1, added * length_);
  }

  void double_slices() {
    renumber_slices([](uint64_t slice) { return slice / 2; });
    length_ *= 2;
  }

  void renumber_slices(const auto& number) {
    const Interner<Key, size_t> keys = std::exchange(keys_, {});
    const std::vector<Counts> counts = std::exchange(counts_, {});
    for (size_t index = 0; index < counts.size(); ++index)
      count({keys[index].source, static_cast<uint16_t>(number(keys[index].slice))}, counts[index]);
    last_ = static_cast<uint16_t>(number(last_));
  }

  LevelKeys level_keys_;
  bool is_in_order_;
  Interner<Source, uint32_t> sources_;
  Interner<Key, size_t> keys_;
  std::vector<Counts> counts_;  // by key
  uint64_t start_ = 0;
  uint64_t length_ = 1'000'000;
  uint16_t last_ = 0;
};

FlameTimeline::FlameTimeline(SampleSelection& samples, SampleSelection* base, StackLevels levels)
    : compares_(base != nullptr),
      is_wall_clock_(samples.wall_clock().has_value()),
      levels_(std::move(levels)) {
  add_recording(samples);
  if (base) add_base(*base);
  merge_cells();
}

void FlameTimeline::add_recording(SampleSelection& samples) {
  const SlicedSamples sliced(samples, levels_);
  slice_count_ = static_cast<uint16_t>(sliced.slice_count());
  start_nanoseconds_ = sliced.start_nanoseconds();
  slice_nanoseconds_ = sliced.slice_nanoseconds();

  std::vector<uint16_t> indices(samples.store().metadata().events.size());
  for (const size_t event : samples.events()) {
    indices[event] = static_cast<uint16_t>(events_.size());
    events_.push_back({samples.name_of(event)});
  }
  const std::vector<uint32_t> nodes = place(sliced, samples);
  sliced.for_each([&](uint32_t source, uint16_t slice, const Counts& counts) {
    const uint16_t event = indices[samples.shown_as(sliced.sources()[source].event)];
    cells_.push_back({nodes[source], event, slice, counts});
    events_[event].total += counts;
  });
}

void FlameTimeline::add_base(SampleSelection& base) {
  const SlicedSamples sliced(base, levels_);
  Diagnostics& diagnostics = base.store().diagnostics();
  const std::vector<perfdata::Event>& recorded = base.store().metadata().events;
  const std::vector<size_t> sampled = base.events();
  const auto names = std::views::transform(events_, &SampledEvent::name);
  const std::vector<std::string_view> ours(names.begin(), names.end());
  std::vector<std::string_view> theirs;
  theirs.reserve(sampled.size());
  for (const size_t event : sampled) theirs.push_back(*names_.intern(base.name_of(event)));

  std::vector<std::optional<uint16_t>> indices(recorded.size());
  for (uint16_t event = 0; const auto partner : pair_event_names(ours, theirs)) {
    if (!partner) {
      diagnostics.count(kBaseLacksEvent, ours[event]);
    } else {
      indices[sampled[*partner]] = event;
      if (theirs[*partner] != ours[event])
        diagnostics.count(kBaseEventRenamed, theirs[*partner], ours[event]);
    }
    ++event;
  }
  const std::vector<uint32_t> nodes = place(sliced, base);
  sliced.for_each([&](uint32_t source, uint16_t /*slice*/, const Counts& counts) {
    const std::optional<uint16_t> event = indices[base.shown_as(sliced.sources()[source].event)];
    if (!event) return;
    cells_.push_back({nodes[source], *event, slice_count_, counts});
    events_[*event].base_total += counts;
  });
}

// Returns each source's node.
std::vector<uint32_t> FlameTimeline::place(const SlicedSamples& sliced, SampleSelection& samples) {
  StackPlacer placer(tree_, samples.filter(), samples.store(),
                     [&](FlameLabel label) { return adopt(label, samples.store()); });
  std::vector<uint32_t> nodes;
  nodes.reserve(sliced.sources().size());
  const StackLevels upper_levels = levels_above_tower(levels_);
  for (const auto& [vm, comm, frame, stack, levels, event] : sliced.sources()) {
    const SampleKey& key = sliced.level_keys()[levels];
    const resolve::RecordedVm* const tower = tower_of(levels_, key, vm);
    const std::string_view name =
        compares_ ? stable_machine_label(tower) : resolve::machine_label(tower);
    uint32_t node = placer.place_label(FlameTree::kRoot, {tower ? Kind::Vm : Kind::Host, name});
    node = placer.place_command(placer.place_levels(node, upper_levels, key), comm, vm);
    nodes.push_back(placer.place_code(node, frame, stack, samples.is_wait(event)));
  }
  return nodes;
}

// Two recordings have nothing in common but names, and only those that outlast a run.
FlameLabel FlameTimeline::adopt(FlameLabel label, resolve::SymbolStore& store) {
  if (compares_) {
    if (label.kind == Kind::Command)
      label.name = stable_comm(store.comm_history().intern(label.name), store);
    if (label.dso) label.dso = names_.intern(stable_dso_name(label.dso, store));
    if (label.dso && label.kind == Kind::Unnamed) label.name = *label.dso;
  }
  label.name = *names_.intern(label.name);
  return label;
}

// Stacks that differ only inside functions have come to one node.
void FlameTimeline::merge_cells() {
  const auto key = [](const Cell& cell) {
    return uint64_t{cell.node} << 32 | uint64_t{cell.event} << 16 | cell.slice;
  };
  std::ranges::sort(cells_, {}, key);
  size_t kept = 0;
  for (const Cell& cell : cells_) {
    if (kept > 0 && key(cells_[kept - 1]) == key(cell)) {
      cells_[kept - 1].counts += cell.counts;
    } else {
      cells_[kept++] = cell;
    }
  }
  cells_.resize(kept);
}

}  // namespace kvmprof::analysis
