#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/live/live_reader.h"
#include "kvmprof/live/profile_snapshot.h"

namespace kvmprof::live {

// The chain from a running recorder to a snapshot for each interval.
class LiveFeed : public LiveReader {
 public:
  enum class Past : uint8_t { Fades, Vanishes };

  struct Settings {
    resolve::ResolverSettings resolver;
    analysis::ProfileSettings profile;
    analysis::FilterSettings filter;  // by neither time nor CPU
    std::chrono::milliseconds interval{2000};
    Past past = Past::Fades;
  };

  // Throws what kept the recorder from starting.
  LiveFeed(record::LiveRecorder& recorder, const Settings& settings, Diagnostics& diagnostics);

  void read();
  uint64_t incoming_samples() const { return incoming_->samples(); }
  // Ends the interval, whose snapshot takes the place of the one that is shown.
  void refresh();
  const std::shared_ptr<ProfileSnapshot>& shown() const { return shown_; }
  // As of the last refresh.
  std::vector<analysis::Table> tables(const analysis::HistogramSettings& settings, size_t max_rows);
  // "3998 samples/s", in the last interval.
  std::string rate() const;

  Past past() const { return past_; }
  void set_past(Past past) { past_ = past; }

 private:
  Diagnostics& diagnostics_;
  Past past_;
  analysis::FilterSettings filter_;
  std::shared_ptr<ProfileSnapshot> shown_;
  std::shared_ptr<ProfileSnapshot> incoming_;
  Clock::time_point last_taken_ = interval_start();
  double samples_per_second_ = 0;
  bool judges_names_;
};

}  // namespace kvmprof::live
