#include "kvmprof/live/live_profile.h"

#include <utility>
#include <vector>

#include "kvmprof/resolve/store/table_compactor.h"

namespace kvmprof::live {
namespace {

// One sample in this many goes at each refresh, which is the rate of perf top.
constexpr uint64_t kFadeDivisor = 8;

struct Survivor {
  analysis::SampleKey origin;
  analysis::Profile::Entry entry;
  analysis::Counts tally;
};

void carry_over(Survivor& survivor, const resolve::CommHistory& history,
                resolve::TableCompactor& compactor) {
  auto& [origin, entry, tally] = survivor;
  origin.comm = compactor.carry(origin.vm ? origin.comm : history.in_hindsight(origin.comm));
  compactor.keep(origin.vm);
  entry.frame = compactor.carry(entry.frame);
  entry.stack = compactor.carry(entry.stack);
}

}  // namespace

LiveProfile::LiveProfile(resolve::Session& session, analysis::ProfileSettings settings)
    : session_(session), settings_(std::move(settings)) {
  start_empty();
}

void LiveProfile::start_empty() {
  filter_.emplace(analysis::FilterSettings(), session_);
  incoming_.emplace(settings_, *filter_, session_.metadata().events.size());
  shown_.emplace(settings_, *filter_, session_.metadata().events.size());
}

uint64_t LiveProfile::incoming_samples() const {
  uint64_t count = 0;
  incoming_->for_each([&](const analysis::Profile::Entry&, const analysis::Counts& tally) {
    count += tally.samples;
  });
  return count;
}

void LiveProfile::refresh(Past past,
                          const std::function<void(resolve::TableCompactor&)>& carry_also) {
  std::vector<Survivor> survivors;
  if (past == Past::Fades) {
    shown_->for_each([&](const analysis::Profile::Entry& entry, const analysis::Counts& tally) {
      const analysis::Counts left = fade(tally);
      if (left.samples > 0) survivors.push_back({shown_->origin(entry.origin), entry, left});
    });
  }
  incoming_->for_each([&](const analysis::Profile::Entry& entry, const analysis::Counts& tally) {
    survivors.push_back({incoming_->origin(entry.origin), entry, tally});
  });

  session_.renew([&](resolve::TableCompactor& compactor) {
    for (Survivor& survivor : survivors) carry_over(survivor, session_.comm_history(), compactor);
    if (carry_also) carry_also(compactor);
  });
  start_empty();
  for (const auto& [origin, entry, tally] : survivors) shown_->add(origin, entry, tally);
}

// Whole samples are dropped, counting on from entry to entry. Scaling each entry instead would
// keep those with one sample for ever, or lose them at once, and they are most of any profile.
analysis::Counts LiveProfile::fade(const analysis::Counts& tally) {
  spared_ += tally.samples;
  const uint64_t dropped = spared_ / kFadeDivisor;
  spared_ %= kFadeDivisor;
  return {tally.period - (tally.period / tally.samples * dropped), tally.samples - dropped};
}

}  // namespace kvmprof::live
