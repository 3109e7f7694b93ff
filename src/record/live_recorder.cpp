#include "kvmprof/record/live_recorder.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kvmprof/events/open/signals.h"
#include "kvmprof/record/recorder.h"

namespace kvmprof::record {

constexpr int kPipeSize = 1 << 20;  // the most that anybody may ask for, by default

LiveRecorder::LiveRecorder(RecordSettings settings, Diagnostics& diagnostics)
    : diagnostics_(diagnostics) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot create a pipe for the recorder");
  records_ = UniqueFd(ends[0]);
  writing_end_ = UniqueFd(ends[1]);
  fcntl(records_.get(), F_SETPIPE_SZ, kPipeSize);
  // Under sudo an output is opened as the caller. A pipe has no name by which others could open it.
  fchmod(writing_end_.get(), 0622);
  settings.output = path_of_fd(writing_end_.get());
  settings.live = true;
  settings.on_status = [this](RecorderStatus status) {
    const std::scoped_lock lock(mutex_);
    status_ = std::move(status);
  };
  thread_ =
      events::start_thread_without_signals("kvmprof-record", [this, settings] { run(settings); });
  if (!thread_.joinable()) fail_errno("cannot start the recorder's thread");
}

void LiveRecorder::run(const RecordSettings& settings) {
  Diagnostics diagnostics([this](const Diagnostic& note) {
    const std::scoped_lock lock(mutex_);
    notes_.push_back(note);
  });
  try {
    record(settings, diagnostics);
  } catch (...) {
    failure_ = std::current_exception();
  }
  writing_end_ = {};
}

bool LiveRecorder::has_ended() const {
  pollfd watched{.fd = fd(), .events = POLLIN, .revents = 0};
  return poll(&watched, 1, 0) == 1 && watched.revents == POLLHUP;
}

void LiveRecorder::pass_on_notes() {
  const std::scoped_lock lock(mutex_);
  for (const Diagnostic& note : std::exchange(notes_, {})) diagnostics_.take(note);
}

RecorderStatus LiveRecorder::status() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

void LiveRecorder::stop() {
  end_thread();
  pass_on_notes();
  if (failure_) std::rethrow_exception(failure_);
}

void LiveRecorder::end_thread() {
  if (!thread_.joinable()) return;
  pthread_kill(thread_.native_handle(), kStopLiveSignal);
  // The recorder cannot end before its last records are out.
  std::array<std::byte, 16 << 10> unwanted{};  // not from the heap, which may be used up
  while (read_fully(fd(), unwanted) == unwanted.size()) {
  }
  thread_.join();
}

}  // namespace kvmprof::record
