#include "kvmprof/live/profile_snapshot.h"

namespace kvmprof::live {

void ProfileSnapshot::add(const resolve::ResolvedSample& sample, const analysis::Counts& counts) {
  samples_ += counts.samples;
  const size_t key = index_of(*profile_.add(sample, counts));
  if (key >= exemplars_.size()) exemplars_.resize(key + 1);
  if (!exemplars_[key]) exemplars_[key] = {sample.fields.without_views(), sample.task};
}

// Whole samples are dropped, counting on from entry to entry. Scaling each entry instead would
// keep those with one sample for ever, or lose them at once, and they are most of any profile.
void ProfileSnapshot::add_faded(ProfileSnapshot& earlier) {
  constexpr uint64_t kFadeDivisor = 8;
  resolve::StoreImporter importer(earlier.store(), store());
  spared_ = earlier.spared_;
  earlier.profile_.for_each([&](const auto& entry, analysis::Counts counts) {
    const uint64_t dropped = (spared_ + counts.samples) / kFadeDivisor;
    spared_ = (spared_ + counts.samples) % kFadeDivisor;
    if (dropped == counts.samples) return;
    counts = {counts.period - (counts.period / counts.samples * dropped), counts.samples - dropped};

    auto [fields, task] = *earlier.exemplars_[index_of(entry.key)];
    if (!task.vm) task.comm = earlier.store().comm_history().in_hindsight(task.comm);
    task = import_task(task, importer);
    add({fields, entry.event, counts.period, task, importer.import(entry.frame),
         importer.import(entry.stack)},
        counts);
  });
}

}  // namespace kvmprof::live
