#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kvmprof/analysis/histogram.h"
#include "kvmprof/analysis/live_profile.h"
#include "kvmprof/record/live_recorder.h"

namespace kvmprof {

// The chain from a running recorder to a profile, and the clock that says when to show it.
class LiveFeed {
 public:
  using Clock = std::chrono::steady_clock;

  struct Settings {
    SessionSettings session;
    ProfileSettings profile;
    std::chrono::milliseconds interval{2000};
    LiveProfile::Past past = LiveProfile::Past::Fades;
  };

  // Throws what kept the recorder from starting.
  LiveFeed(LiveRecorder& recorder, const Settings& settings, Notes& notes);

  // Reads until the pipe stays empty, but not for so long that a key would seem ignored.
  void read();
  // Until there is something to read or to show, or `other_fd` is readable.
  void wait(int other_fd) const;
  // The recorder has stopped, and all that it wrote has been read.
  bool has_ended() const { return has_ended_; }

  bool is_due() const { return Clock::now() >= last_refresh_ + interval_; }
  // See LiveProfile::refresh.
  void refresh(const std::function<void(Carrier&)>& carry_also = {});
  // As of the last refresh.
  std::vector<Table> tables(const HistogramSettings& settings, size_t max_rows);
  // "3998 samples/s", in the last interval.
  std::string rate() const;

  Session& session() { return *session_; }
  LiveProfile& profile() { return profile_; }
  LiveProfile::Past past() const { return past_; }
  void set_past(LiveProfile::Past past) { past_ = past; }

 private:
  LiveRecorder& recorder_;
  Notes& notes_;
  std::chrono::milliseconds interval_;
  LiveProfile::Past past_;
  std::unique_ptr<Session> session_;
  LiveProfile profile_;
  Clock::time_point last_refresh_ = Clock::now();
  Clock::time_point last_taken_ = last_refresh_;
  double samples_per_second_ = 0;
  bool judges_names_;
  bool has_ended_ = false;
};

}  // namespace kvmprof
