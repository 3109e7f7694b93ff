#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/os/file.h"
#include "kvmprof/events/open/inheritance.h"
#include "kvmprof/events/open/signals.h"

namespace kvmprof::events {

// The command to record. Its process is forked at once, with the signals and limits that we were
// given, and waits for start(), so that events can be attached before it runs.
class Workload {
 public:
  // What the command writes to one of the `diverted` descriptors goes to stderr.
  Workload(std::vector<std::string> command, const std::vector<int>& diverted,
           const Inheritance& inheritance = {});
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  // Asks a command that still runs to end, and does not wait for it.
  ~Workload();

  int pid() const { return pid_; }
  // Returns once the program is loaded, and fails if it cannot be.
  void start();
  bool has_ended();
  // Ends the command with SIGTERM, or with SIGKILL after a further request to stop, and waits.
  // Returns its status as a shell would show it, or nothing if we were asked to stop and the
  // command still runs some seconds later. It may be saving its work, and is left to that.
  std::optional<int> end(const Signals& signals);

 private:
  std::string program_;
  UniqueFd channel_;  // a byte to the child starts it; an errno comes back if it cannot
  int pid_ = 0;
  std::optional<int> status_;
  bool is_left_running_ = false;
};

}  // namespace kvmprof::events
