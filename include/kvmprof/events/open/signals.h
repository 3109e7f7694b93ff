#pragma once

#include "kvmprof/base/os/file.h"

namespace kvmprof::events {

// Turns the signals that ask us to stop, and the end of a child, into a readable descriptor.
// A closed pipe and a file size limit become write errors. The signals stay blocked for good, so
// that a second Ctrl-C cannot cut off the end of a recording.
class Signals {
 public:
  Signals();

  int fd() const { return fd_.get(); }
  // Consumes what has arrived, and says whether a request to stop was among it.
  bool take_stop_request() const;

 private:
  UniqueFd fd_;
};

}  // namespace kvmprof::events
