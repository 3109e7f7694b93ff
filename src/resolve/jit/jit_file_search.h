#pragma once

#include "kvmprof/perfdata/header/metadata.h"
#include "kvmprof/symbols/find/search_paths.h"

#include "jit/process_runs.h"

namespace kvmprof::resolve {

// Looks on the disk for the JIT map and the dump of one run, and takes only those that can be its
// own. docs/generated-code.md has the rules.
class JitFileSearch {
 public:
  // `time` is that of a sample of the run.
  JitFileSearch(const perfdata::Metadata& metadata, const symbols::SearchPaths& paths,
                const ProcessRuns& runs, const ProcessRun& run, uint64_t time,
                Diagnostics& diagnostics);

  // Each says whether there was a file to take.
  bool read_map(CodeHistory& history) const;
  bool read_dump(CodeHistory& history) const;

  // No descriptor if the run's dump is gone or fails a check.
  UniqueFd open_dump() const;
  // Those that a dump on the recording's clock may have. Empty for a clock that no dump has.
  Range<uint64_t> plausible_dump_times() const;

 private:
  Range<uint64_t> on_wall_clock(uint64_t time) const;
  Range<uint64_t> writing_time_of(const ProcessRun& run) const;
  bool is_running() const;
  UniqueFd open_given(const std::string& path) const;
  UniqueFd if_it_fits(UniqueFd file, const std::string& path) const;
  std::optional<std::string> contents_of(const UniqueFd& file, const std::string& path) const;

  const perfdata::Metadata& metadata_;
  const symbols::SearchPaths& paths_;
  const ProcessRuns& runs_;
  const ProcessRun& run_;
  uint64_t time_;
  Diagnostics& diagnostics_;
  const ProcessRuns::Kept* kept_;
  bool is_here_;
  std::optional<uint64_t> wall_lead_;      // of the wall clock over the recording's, if it tells
  std::optional<uint64_t> present_start_;  // of the process that has the pid now
};

}  // namespace kvmprof::resolve
