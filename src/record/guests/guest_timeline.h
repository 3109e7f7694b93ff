#pragma once

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "kvmprof/probe/protocol/watch_report.h"

namespace kvmprof::record {

// Turns a watcher's reports into the times at which its guest's code begins and ends. A change
// happened somewhere between two polls, and in that span the addresses get no name if two are
// possible.
class GuestTimeline {
 public:
  struct Listener {
    std::function<void(const perfdata::GuestCode&, uint64_t time)> on_code;
    std::function<void(const perfdata::GuestCodeEnd&, uint64_t time)> on_end;
  };

  explicit GuestTimeline(Listener listener) : listener_(std::move(listener)) {}

  void apply(probe::WatchReport report) {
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

  // Ends all code where the last report saw it. A later report brings back what is still there.
  void lapse() {
    if (std::exchange(lapsed_, true)) return;
    for (const Resident& resident : residents_) end(resident);
  }

  // For when no sample needs names between the last report and `time`.
  void skip_to(uint64_t time) { last_seen_ = std::max(last_seen_, time); }

  // A timeline also counts as lapsed before its first report.
  bool has_lapsed() const { return lapsed_; }
  bool has_code() const { return !lapsed_ && !residents_.empty(); }

  // Nothing will be told of an earlier time. During a lapse, that holds for any time.
  uint64_t settled_until() const { return lapsed_ ? probe::WatchReport::kForever : last_seen_; }

 private:
  struct Resident {
    perfdata::GuestCode code;
    uint64_t since = 0;
  };

  static bool lies_in(const perfdata::GuestCode& code, std::span<const AddressRange> ranges) {
    return std::ranges::any_of(
        ranges, [&](AddressRange range) { return range.overlaps({code.start, code.end}); });
  }

  uint64_t beginning_of(const perfdata::GuestCode& code, const probe::WatchReport& report) const {
    // Before a kernel was confirmed, firmware or another kernel may have run at its addresses.
    if (code.module.empty()) return report.started;
    if (lies_in(code, report.gone)) return report.finished;
    // In a longer gap between two polls, another module may have come and gone at these addresses.
    constexpr uint64_t kLongestGapNs = 1'000'000'000;
    // A module must not come before its kernel, which replaces all that the guest had.
    return std::max({last_seen_, report.started - std::min(report.started, kLongestGapNs),
                     residents_.empty() ? 0 : residents_.front().since});
  }

  void end(const Resident& resident) const {
    const perfdata::GuestCode& code = resident.code;
    listener_.on_end({.machine = code.machine, .start = code.start, .end = code.end},
                     std::max(last_seen_, resident.since));
  }

  Listener listener_;
  std::vector<Resident> residents_;  // the kernel first
  uint64_t last_seen_ = 0;
  bool lapsed_ = true;
};

}  // namespace kvmprof::record
