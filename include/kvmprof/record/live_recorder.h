#pragma once

#include <exception>
#include <mutex>
#include <thread>

#include "kvmprof/base/os/file.h"
#include "kvmprof/record/record_settings.h"

namespace kvmprof::record {

// Records into a pipe, on a thread of its own that takes none of the process's signals. The thread
// closes the pipe when it ends. Its notes wait for pass_on_notes(), so that the reader chooses when
// they are shown, and its failure waits for stop().
class LiveRecorder {
 public:
  LiveRecorder(RecordSettings settings, Diagnostics& diagnostics);
  ~LiveRecorder() { end_thread(); }

  // Of the pipe: one for a Reader, and one to wait on.
  std::string path() const { return path_of_fd(records_.get()); }
  int fd() const { return records_.get(); }

  // Whether the pipe is empty, and will stay so.
  bool has_ended() const;
  void pass_on_notes();
  // As it was about a second ago at most.
  RecorderStatus status() const;
  // Waits until every VMM has been put back. Throws what the recorder failed with, if it did.
  void stop();

 private:
  void run(const RecordSettings& settings);
  void end_thread();

  Diagnostics& diagnostics_;
  UniqueFd records_;
  UniqueFd writing_end_;
  std::exception_ptr failure_;
  mutable std::mutex mutex_;  // for the notes and the status
  RecorderStatus status_;
  std::vector<Diagnostic> notes_;
  std::jthread thread_;
};

}  // namespace kvmprof::record
