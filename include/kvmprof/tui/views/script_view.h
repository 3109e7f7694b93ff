#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kvmprof/resolve/sample_sink.h"
#include "kvmprof/tui/terminal/terminal.h"

namespace kvmprof::tui {

// A recording that can be read again, with the same names.
struct ScriptSource {
  using Progress = std::function<void(unsigned percent)>;

  std::string input;
  // Fails when the recording came through a pipe.
  std::function<std::unique_ptr<resolve::SampleStream>(Progress)> replay;
};

struct ScriptRequest {
  enum class Detail : uint8_t { Plain, Instructions, SourceLines };

  std::optional<uint64_t> moment;           // a sample's time: 10 ms on either side of it are shown
  std::optional<perfdata::TimeSpan> slice;  // with neither, the whole recording
  std::optional<int32_t> tid;
  std::optional<int32_t> cpu;
  Detail detail = Detail::Plain;
};

// `script --ns` in a view that returns when the user leaves it. Says so when the input cannot be
// read again.
void show_script(Terminal& terminal, const ScriptSource& source, const ScriptRequest& request);

// A sample's time, as the script view shows it.
std::string time_text(uint64_t time);

}  // namespace kvmprof::tui
