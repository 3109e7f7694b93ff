// What to count, and for how long. docs/stat.md describes the options.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/analysis/counts/count_table.h"
#include "kvmprof/events/open/control_channel.h"
#include "kvmprof/events/settings.h"

namespace kvmprof::counting {

struct CountSettings {
  static constexpr size_t kForever = 0;  // as the number of runs

  events::TargetSettings targets;
  analysis::Aggregation aggregation = analysis::Aggregation::Whole;

  std::vector<std::string> event_lists;   // one text for each -e
  events::EventShape shape;               // as far as narrow_events() heeds it
  size_t detail = 0;                      // how many sets of cache events to add
  std::vector<std::string> kvm_counters;  // for each VM: KVM's names, or "all"
  bool counts_nothing = false;
  bool host = true;
  bool guests = true;
  bool merges_pmus = true;
  bool extrapolates = true;
  bool explains_unsupported = false;

  std::vector<std::string> command;
  std::string before_command;  // for the shell
  std::string after_command;
  bool syncs = false;
  size_t runs = 1;

  std::chrono::milliseconds delay{0};  // or SamplingSettings::kUntilEnabled
  std::optional<std::chrono::milliseconds> timeout;
  std::optional<std::chrono::milliseconds> interval;
  std::optional<size_t> interval_count;
  std::optional<events::ControlEnds> control;
};

}  // namespace kvmprof::counting
