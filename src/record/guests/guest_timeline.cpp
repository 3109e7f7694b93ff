#include "guests/guest_timeline.h"

#include <algorithm>
#include <utility>

namespace kvmprof::record {
namespace {

bool lies_in(const perfdata::GuestCode& code, std::span<const AddressRange> ranges) {
  return std::ranges::any_of(
      ranges, [&](AddressRange range) { return range.overlaps({code.start, code.end}); });
}

}  // namespace

void GuestTimeline::apply(probe::WatchReport report) {
  std::erase_if(residents_, [&](const Resident& resident) {
    if (!lies_in(resident.code, report.gone)) return false;
    if (!lapsed_) end(resident);
    return true;
  });
  const size_t already_told = lapsed_ ? 0 : residents_.size();
  for (perfdata::GuestCode& code : report.came) {
    const uint64_t since = beginning_of(code, report);
    residents_.push_back({.code = std::move(code), .since = since});
  }
  for (Resident& resident : std::span(residents_).subspan(already_told)) {
    if (lapsed_) resident.since = report.finished;
    listener_.on_code(resident.code, resident.since);
  }
  last_seen_ = report.started;
  lapsed_ = false;
}

uint64_t GuestTimeline::beginning_of(const perfdata::GuestCode& code,
                                     const probe::WatchReport& report) const {
  // Before a kernel was confirmed, firmware or another kernel may have run at its addresses.
  if (code.module.empty()) return report.started;
  if (lies_in(code, report.gone)) return report.finished;
  // A module must not come before its kernel, which replaces all that the guest had.
  return std::max(last_seen_, residents_.empty() ? 0 : residents_.front().since);
}

void GuestTimeline::lapse() {
  if (std::exchange(lapsed_, true)) return;
  for (const Resident& resident : residents_) end(resident);
}

void GuestTimeline::end(const Resident& resident) const {
  const perfdata::GuestCode& code = resident.code;
  listener_.on_end({.machine = code.machine, .start = code.start, .end = code.end},
                   std::max(last_seen_, resident.since));
}

}  // namespace kvmprof::record
