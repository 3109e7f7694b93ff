#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kvmprof/analysis/samples/filter.h"
#include "kvmprof/analysis/samples/profile.h"
#include "kvmprof/analysis/samples/wall_clock.h"

namespace kvmprof::analysis {

// "cycles" also stands for "cycles:u" and "cycles/freq=99/", unless an event has just that name.
// Fails when it stands for none.
std::vector<size_t> find_events(const std::string& name,
                                const std::vector<perfdata::Event>& events);

// The samples of a recording that pass a filter and belong to chosen events.
class SampleSelection {
 public:
  // No names choose all events. Fails for a name that the recording lacks.
  SampleSelection(resolve::SampleStream& stream, const FilterSettings& filter,
                  const std::vector<std::string>& event_names);

  // Before the run: keeps only running and waiting time, which are then to be shown as one event.
  void use_wall_clock(WallClock::Threads threads) { wall_clock_.emplace(store_, chosen_, threads); }
  const std::optional<WallClock>& wall_clock() const { return wall_clock_; }
  bool is_wait(size_t event) const { return wall_clock_ && wall_clock_->is_wait(event); }
  // The event as which the samples of this one are shown.
  size_t shown_as(size_t event) const { return wall_clock_ ? wall_clock_->clock() : event; }
  std::string name_of(size_t shown_event) const;  // printable

  resolve::SymbolStore& store() const { return store_; }
  const Filter& filter() const { return filter_; }
  bool is_in_time_order() const { return stream_.is_in_time_order(); }

  // Both methods run the stream, so only one may be called.
  void for_each(const std::function<void(const resolve::ResolvedSample&)>& visit);
  // What the filter's DSOs and symbols leave out is there too, in entries that are not `selected`.
  Profile count(ProfileSettings settings);

  // The rest is valid after the run. The events are those shown for a selected sample.
  std::vector<size_t> events() const;
  uint64_t size() const;
  const NameCoverage& name_coverage() const { return coverage_; }
  // Of the samples in the filter's scope; zeros when they have no times.
  perfdata::TimeSpan times() const { return times_; }
  // When those begin, in nanoseconds since 1970; zero when unknown.
  uint64_t wall_clock_start() const;

 private:
  void run(const std::function<void(const resolve::ResolvedSample&)>& visit);

  resolve::SampleStream& stream_;
  resolve::SymbolStore& store_ = stream_.store();
  Filter filter_;
  std::vector<bool> chosen_;      // by event
  std::vector<uint64_t> counts_;  // by event
  std::optional<WallClock> wall_clock_;
  NameCoverage coverage_;
  perfdata::TimeSpan times_;
};

}  // namespace kvmprof::analysis
