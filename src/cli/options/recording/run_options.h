// The options that shape a recording's run and its output, rather than its events.
#pragma once

#include <optional>
#include <string>

#include "kvmprof/cli/command.h"
#include "kvmprof/record/recorder.h"

namespace kvmprof::cli {

// Those that `top` has too.
void declare_live_run(Options& options, record::RecordSettings& settings);

class RunOptions {
 public:
  explicit RunOptions(record::RecordSettings& settings) : settings_(settings) {}

  void declare(Options& options);
  // Once the settings have their output. Refuses what contradicts each other.
  void complete(Context& context);
  bool is_dry() const { return is_dry_; }
  void before_recording() const;
  void after_recording(const record::RecordSummary& summary, Context& context) const;

 private:
  void declare_output_limits(Options& options);
  void declare_builds(Options& options);

  record::RecordSettings& settings_;
  std::string vmlinux_;
  std::optional<std::string> debuginfod_;  // empty for the servers in the environment
  bool lists_all_builds_ = false;
  bool lists_no_builds_ = false;
  bool is_verbose_ = false;
  bool is_dry_ = false;
};

}  // namespace kvmprof::cli
