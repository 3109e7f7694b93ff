#include "history/history_keeper.h"

#include <malloc.h>

#include <algorithm>

#include "sample_clock.h"

namespace kvmprof::serve {
namespace {

using std::chrono::milliseconds;

// A guest's files and a runtime's names of its code follow the samples that fell in them.
constexpr std::chrono::seconds kWaitForNames{2};

// An epoch begins with a walk over all maps of the host and its guests, and each slice has names of
// its own, so neither should be short.
milliseconds slice_length_for(milliseconds history) {
  return std::clamp(history / 10, milliseconds(1000), milliseconds(30'000));
}

// A sample is readable after the recorder's second flush, and flushes are rarer beside probes.
milliseconds longest_transit_for(const record::RecordSettings& recording) {
  return milliseconds(recording.targets.vms.empty() ? 750 : 1500);
}

}  // namespace

HistoryKeeper::HistoryKeeper(record::LiveRecorder& recorder, const ServeSettings& settings,
                             Diagnostics& diagnostics)
    : span_(settings.history),
      longest_transit_(longest_transit_for(settings.recording)),
      reader_(recorder, settings.resolver, slice_length_for(settings.history), diagnostics),
      history_(settings.history_bytes(), reader_.resolver().epoch(), sample_time_now()),
      roster_(settings.max_series) {}

void HistoryKeeper::read(bool is_readable) {
  const uint64_t now = sample_time_now();
  if (is_readable || has_backlog_) has_backlog_ = !reader_.read_into(*this);
  if (!has_backlog_) history_.expect_none_before(earlier_by(now, longest_transit_));
}

bool HistoryKeeper::name_some() {
  return history_.name_some_before(earlier_by(sample_time_now(), kWaitForNames));
}

void HistoryKeeper::tidy(uint64_t needed) {
  history_.forget_before(std::min(needed, earlier_by(sample_time_now(), span_)));
  if (!reader_.is_due() && !history_.has_full_slice()) return;
  present_roster();
  roster_.forget_ended_before(history_.start());
  reader_.resolver().start_epoch();
  reader_.start_interval();
  history_.start_slice(reader_.resolver().epoch());
#ifdef M_TRIM_THRESHOLD
  malloc_trim(0);  // glibc would keep for good what one burst of work took
#endif
}

const VmRoster& HistoryKeeper::present_roster() {
  roster_.take_roll(lives(), sample_time_now());
  return roster_;
}

void HistoryKeeper::on_sample(const resolve::ResolvedSample& sample) {
  if (sample.task.owner) roster_.learn(*sample.task.owner);
  history_.add(sample);
}

void HistoryKeeper::on_extension(const perfdata::Extension& extension, uint64_t /*time*/) {
  const auto* const description = std::get_if<perfdata::VmDescription>(&extension);
  if (!description) return;
  if (const auto* const vm = lives().vm_of_vmm(description->pid)) roster_.learn(*vm);
}

}  // namespace kvmprof::serve
