#pragma once

#include <functional>
#include <thread>

#include "kvmprof/base/os/file.h"

namespace kvmprof::events {

// Turns the signals that ask us to stop, and the end of a child, into a readable descriptor.
// A closed pipe and a file size limit become write errors. The signals stay caught for good, so
// that a second Ctrl-C cannot cut off the end of a recording.
class Signals {
 public:
  Signals();
  // Watches for this signal alone, which then counts as the request to stop.
  explicit Signals(int stop_signal);

  int fd() const { return fd_.get(); }
  // Consumes what has arrived, and says whether a request to stop was among it.
  bool take_stop_request() const;

 private:
  UniqueFd fd_;
};

// The new thread blocks all signals but faults from its first instruction, so it never takes one
// that is meant for a descriptor of Signals. Gives no thread, with errno set, at a limit on pids.
std::jthread start_thread_without_signals(const char* name, std::function<void()> body);

}  // namespace kvmprof::events
