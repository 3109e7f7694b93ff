#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "kvmprof/analysis/samples/profile.h"

namespace kvmprof {

// The recent past of a session that has no end. It stands still between two refreshes, and holds
// about eight intervals' worth of samples however long it runs.
class LiveProfile {
 public:
  enum class Past : uint8_t { Fades, Vanishes };

  LiveProfile(Session& session, ProfileSettings settings);

  SampleSink& incoming() { return *incoming_; }
  uint64_t incoming_samples() const;

  // Takes in what has come, and renews the session: tables that were built before are void.
  void refresh(Past past, const std::function<void(TableCompactor&)>& carry_also = {});

  const Profile& shown() const { return *shown_; }
  Filter& filter() { return *filter_; }

 private:
  void start_empty();
  Counts fade(const Counts& tally);

  Session& session_;
  ProfileSettings settings_;
  std::optional<Filter> filter_;
  std::optional<Profile> incoming_;
  std::optional<Profile> shown_;
  uint64_t spared_ = 0;  // samples that were passed over since one was last dropped
};

}  // namespace kvmprof
