#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "kvmprof/output/script/script_printer.h"

namespace kvmprof::output {

// Some of what `script` prints, held in memory.
struct ScriptExcerpt {
  std::deque<std::string> lines;  // without tabs
  size_t focus = 0;               // the first line of the sample in question
  bool starts_late = false;
  bool ends_early = false;
};

// Runs the stream no further than the filter's times reach. The focus is on the first sample from
// `focus_time` on, and about `reach` bytes are kept on either side of it.
ScriptExcerpt read_script_excerpt(resolve::SampleStream& stream,
                                  const analysis::FilterSettings& filter,
                                  const ScriptSettings& settings, uint64_t focus_time,
                                  size_t reach = size_t{16} << 20);

}  // namespace kvmprof::output
