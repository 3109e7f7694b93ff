#pragma once

#include <memory>

#include "kvmprof/analysis/samples/filter.h"
#include "kvmprof/base/text_buffer.h"
#include "kvmprof/output/script/script_fields.h"

namespace kvmprof::output {

struct ScriptSettings {
  FieldChoice fields;
  bool stacks = true;
  bool nanoseconds = false;
  bool task_events = false;
  bool mmap_events = false;
  bool switch_events = false;
  bool lost_events = false;
};

// Runs the session and prints what `perf script` would. Returns whether it showed symbols.
bool print_script(resolve::Session& session, analysis::Filter& filter,
                  const ScriptSettings& settings, Output& out);

// Adds the same text to `out`, for a caller that runs the session itself.
std::unique_ptr<resolve::SampleSink> make_script_printer(resolve::Session& session,
                                                         analysis::Filter& filter,
                                                         const ScriptSettings& settings,
                                                         TextBuffer& out);

}  // namespace kvmprof::output
