#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "kvmprof/analysis/samples/profile.h"

namespace kvmprof::live {

// The recent past of a session that has no end. It stands still between two refreshes, and holds
// about eight intervals' worth of samples however long it runs.
class LiveProfile {
 public:
  enum class Past : uint8_t { Fades, Vanishes };

  LiveProfile(resolve::Session& session, analysis::ProfileSettings settings);

  resolve::SampleSink& incoming() { return *incoming_; }
  uint64_t incoming_samples() const;

  // Takes in what has come, and renews the session: tables that were built before are void.
  void refresh(Past past, const std::function<void(resolve::TableCompactor&)>& carry_also = {});

  const analysis::Profile& shown() const { return *shown_; }
  analysis::Filter& filter() { return *filter_; }

 private:
  void start_empty();
  analysis::Counts fade(const analysis::Counts& tally);

  resolve::Session& session_;
  analysis::ProfileSettings settings_;
  std::optional<analysis::Filter> filter_;
  std::optional<analysis::Profile> incoming_;
  std::optional<analysis::Profile> shown_;
  uint64_t spared_ = 0;  // samples that were passed over since one was last dropped
};

}  // namespace kvmprof::live
