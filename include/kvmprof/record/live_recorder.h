#pragma once

#include <string>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/events/settings.h"

namespace kvmprof::record {

// Records into a pipe, from a process of its own: the recorder forks probes, so it must not share
// a process with a reader's threads. It ends when this process does, however that happens.
class LiveRecorder {
 public:
  // It forks, so make it before starting any thread.
  LiveRecorder(events::RecordSettings settings, Diagnostics& diagnostics);
  LiveRecorder(const LiveRecorder&) = delete;
  LiveRecorder& operator=(const LiveRecorder&) = delete;
  ~LiveRecorder();

  // Of the pipe: one for a Reader, and one to wait on.
  std::string path() const { return path_of_fd(records_.get()); }
  int fd() const { return records_.get(); }

  // Whether the pipe is empty, and will stay so.
  bool has_ended() const;
  void pass_on_notes();
  // Waits until every VMM has been put back. Throws what the recorder failed with, if it did.
  void stop();

 private:
  int end_process();

  Diagnostics& diagnostics_;
  UniqueFd records_;
  UniqueFd messages_;
  int pid_ = -1;
  std::string failure_;  // the message, with its kind in front
};

}  // namespace kvmprof::record
