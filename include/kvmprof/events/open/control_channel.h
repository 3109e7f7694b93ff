// perf's --control: another program switches the events on and off while they are open.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof::events {

struct ControlEnds {
  using End = std::variant<std::string, int>;  // a FIFO's path, or a descriptor

  End commands;
  std::optional<End> acks;
};

// "fifo:CTL[,ACK]" or "fd:CTL[,ACK]". Throws UsageError.
ControlEnds parse_control_ends(std::string_view text);

struct ControlCommand {
  enum class Kind : uint8_t { Enable, Disable, ListEvents, Snapshot, Stop, Ping };

  // perf's line for an Enable or a Disable that was carried out.
  std::string confirmation() const;

  Kind kind = Kind::Ping;
  std::string argument;  // an event's name, or evlist's option
};

// Neither end ever blocks, and writers may come and go.
class ControlChannel {
 public:
  // Open it before anything else, which could take the number of a descriptor that was not
  // inherited. Throws Error.
  ControlChannel(const ControlEnds& ends, Diagnostics& diagnostics);

  // Readable when receive() has work. -1 while there is no writer, so call that now and then.
  int fd() const { return has_writer_ ? commands_.get() : -1; }
  // Each of these awaits its acknowledge(). What is no command is counted, and gets none.
  std::vector<ControlCommand> receive();
  void acknowledge();

 private:
  UniqueFd commands_;
  UniqueFd acks_;
  Diagnostics& diagnostics_;
  std::string unfinished_;
  bool has_writer_ = true;
};

}  // namespace kvmprof::events
