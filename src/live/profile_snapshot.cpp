#include "kvmprof/live/profile_snapshot.h"

namespace kvmprof::live {
namespace {

constexpr uint64_t kFadeDivisor = 8;

analysis::FilterSettings of_any_command(analysis::FilterSettings filter) {
  filter.comms.clear();
  return filter;
}

analysis::Counts without(const analysis::Counts& counts, uint64_t dropped) {
  return {counts.period - (counts.period / counts.samples * dropped), counts.samples - dropped};
}

}  // namespace

ProfileSnapshot::ProfileSnapshot(std::shared_ptr<resolve::SymbolStore> store,
                                 const analysis::ProfileSettings& settings,
                                 const analysis::FilterSettings& filter)
    : store_(std::move(store)),
      filter_(filter, *store_),
      counted_(of_any_command(filter), *store_),
      profile_(settings, filter_, store_->metadata().events.size()),
      of_other_commands_(store_->metadata().events.size()) {}

void ProfileSnapshot::on_sample(const resolve::ResolvedSample& sample) {
  if (!counted_.selects_task(sample.fields, sample.task) || filter_.hides(sample.frame)) return;
  profile_.for_each_item(
      sample, [this](const resolve::ResolvedSample& item, const analysis::Particulars* more) {
        add(item, {item.period, 1}, more);
      });
}

void ProfileSnapshot::add_other_commands(size_t event, const analysis::Counts& counts) {
  of_other_commands_[event] += counts;
  profile_.add_to_total(event, counts);
}

void ProfileSnapshot::add(const resolve::ResolvedSample& sample, const analysis::Counts& counts,
                          const analysis::Particulars* particulars, std::optional<bool> selected) {
  samples_ += counts.samples;
  if (!filter_.selects_task(sample.fields, sample.task))
    return add_other_commands(sample.event, counts);
  const std::optional<analysis::SampleKeyId> id =
      profile_.add(sample, counts, particulars, selected);
  if (!id) return;
  const size_t key = index_of(*id);
  if (key >= exemplars_.size()) exemplars_.resize(key + 1);
  if (exemplars_[key]) return;
  exemplars_[key] = {sample.fields.without_views(), sample.task, sample.frame,
                     particulars ? std::optional(*particulars) : std::nullopt};
}

// Whole samples are dropped, counting on from entry to entry. Scaling each entry instead would
// keep those with one sample for ever, or lose them at once, and they are most of any profile.
void ProfileSnapshot::add_faded(ProfileSnapshot& earlier) {
  for (size_t event = 0; event < earlier.of_other_commands_.size(); ++event) {
    const analysis::Counts& counts = earlier.of_other_commands_[event];
    const uint64_t dropped = (counts.samples + kFadeDivisor - 1) / kFadeDivisor;
    if (dropped < counts.samples) add_other_commands(event, without(counts, dropped));
  }
  resolve::StoreImporter importer(earlier.store(), store());
  spared_ = earlier.spared_;
  earlier.profile_.for_each([&](const auto& entry, analysis::Counts counts) {
    const uint64_t dropped = (spared_ + counts.samples) / kFadeDivisor;
    spared_ = (spared_ + counts.samples) % kFadeDivisor;
    if (dropped == counts.samples) return;
    counts = without(counts, dropped);

    auto [fields, task, frame, particulars] = *earlier.exemplars_[index_of(entry.key)];
    if (!task.vm) task.comm = earlier.store().comm_history().in_hindsight(task.comm);
    task = import_task(task, importer);
    // The entry of a branch has the frame of its target.
    (particulars && particulars->branch ? particulars->branch->target.frame : frame) = entry.frame;
    if (particulars) particulars->import(importer);
    add({fields, entry.event, counts.period, task, importer.import(frame),
         importer.import(entry.stack)},
        counts, particulars ? &*particulars : nullptr, entry.selected);
  });
}

}  // namespace kvmprof::live
