#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/live/live_profile.h"
#include "kvmprof/live/live_session.h"

namespace kvmprof::live {

// The chain from a running recorder to a profile.
class LiveFeed : public LiveSession {
 public:
  struct Settings {
    resolve::SessionSettings session;
    analysis::ProfileSettings profile;
    std::chrono::milliseconds interval{2000};
    LiveProfile::Past past = LiveProfile::Past::Fades;
  };

  // Throws what kept the recorder from starting.
  LiveFeed(record::LiveRecorder& recorder, const Settings& settings, Diagnostics& diagnostics);

  void read();
  // See LiveProfile::refresh.
  void refresh(const std::function<void(resolve::TableCompactor&)>& carry_also = {});
  // As of the last refresh.
  std::vector<analysis::Table> tables(const analysis::HistogramSettings& settings, size_t max_rows);
  // "3998 samples/s", in the last interval.
  std::string rate() const;

  LiveProfile& profile() { return profile_; }
  LiveProfile::Past past() const { return past_; }
  void set_past(LiveProfile::Past past) { past_ = past; }

 private:
  Diagnostics& diagnostics_;
  LiveProfile::Past past_;
  LiveProfile profile_;
  Clock::time_point last_taken_ = interval_start();
  double samples_per_second_ = 0;
  bool judges_names_;
};

}  // namespace kvmprof::live
