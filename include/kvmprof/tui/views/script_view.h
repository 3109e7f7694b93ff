#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kvmprof/resolve/session.h"
#include "kvmprof/tui/terminal/terminal.h"

namespace kvmprof::tui {

// What it takes to read a recording again and get the same names.
struct ScriptSource {
  std::string input;
  resolve::SessionSettings settings;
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

}  // namespace kvmprof::tui
