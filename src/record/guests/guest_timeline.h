#pragma once

#include <functional>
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

  void apply(probe::WatchReport report);
  // Ends all code where the last report saw it. A later report brings back what is still there.
  void lapse();
  // A timeline also counts as lapsed before its first report.
  bool has_lapsed() const { return lapsed_; }

  // Nothing will be told of an earlier time. During a lapse, that holds for any time.
  uint64_t settled_until() const { return lapsed_ ? probe::WatchReport::kForever : last_seen_; }

 private:
  struct Resident {
    perfdata::GuestCode code;
    uint64_t since = 0;
  };

  uint64_t beginning_of(const perfdata::GuestCode& code, const probe::WatchReport& report) const;
  void end(const Resident& resident) const;

  Listener listener_;
  std::vector<Resident> residents_;  // the kernel first
  uint64_t last_seen_ = 0;
  bool lapsed_ = true;
};

}  // namespace kvmprof::record
