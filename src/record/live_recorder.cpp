#include "kvmprof/record/live_recorder.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "kvmprof/base/error.h"
#include "kvmprof/record/recorder.h"

namespace kvmprof::record {
namespace {

constexpr int kPipeSize = 1 << 20;  // the most that anybody may ask for, by default
constexpr size_t kLongestMessage = 8192;

// The first byte of a message.
constexpr char kNote = 'n';
constexpr char kError = 'e';
constexpr char kUsageError = 'u';

[[noreturn]] void run_recorder(const events::RecordSettings& settings, int parent, int messages) {
  const auto tell = [messages](char kind, std::string_view text) {
    const std::string message = kind + std::string(text);
    send(messages, message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  };
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  // The stack above is the parent's, and must not unwind here.
  try {
    Diagnostics diagnostics([&](const Diagnostic& told) { tell(kNote, told.pack()); });
    if (getppid() == parent) record(settings, diagnostics);
  } catch (const UsageError& error) {
    tell(kUsageError, error.what());
  } catch (const std::exception& error) {
    tell(kError, error.what());
  }
  _exit(0);
}

}  // namespace

LiveRecorder::LiveRecorder(events::RecordSettings settings, Diagnostics& diagnostics)
    : diagnostics_(diagnostics) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot create a pipe for the recorder");
  records_ = UniqueFd(ends[0]);
  const UniqueFd far_records(ends[1]);
  fcntl(records_.get(), F_SETPIPE_SZ, kPipeSize);
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_errno("cannot create a socket for the recorder");
  }
  messages_ = UniqueFd(ends[0]);
  const UniqueFd far_messages(ends[1]);

  settings.output = path_of_fd(far_records.get());
  settings.live = true;
  const int parent = getpid();
  pid_ = fork();
  if (pid_ < 0) fail_errno("cannot start the recorder");
  if (pid_ > 0) return;
  // With a reading end of its own, it would wait for ever at a full pipe.
  records_ = {};
  messages_ = {};
  run_recorder(settings, parent, far_messages.get());
}

LiveRecorder::~LiveRecorder() { end_process(); }

bool LiveRecorder::has_ended() const {
  pollfd watched{.fd = fd(), .events = POLLIN, .revents = 0};
  return poll(&watched, 1, 0) == 1 && watched.revents == POLLHUP;
}

void LiveRecorder::pass_on_notes() {
  std::array<char, kLongestMessage> buffer{};
  while (true) {
    const ssize_t size = recv(messages_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size <= 0) return;
    const std::string_view message(buffer.data(), static_cast<size_t>(size));
    if (message.front() == kNote) {
      diagnostics_.take(Diagnostic::unpack(as_bytes(message.substr(1))));
    } else {
      failure_ = message;
    }
  }
}

void LiveRecorder::stop() {
  const int status = end_process();
  pass_on_notes();
  if (failure_.starts_with(kUsageError)) throw UsageError(failure_.substr(1));
  if (failure_.starts_with(kError)) throw Error(failure_.substr(1));
  if (WIFSIGNALED(status) && WTERMSIG(status) != SIGTERM) {
    fail("the recorder was ended by signal {}", WTERMSIG(status));
  }
}

// Returns its status.
int LiveRecorder::end_process() {
  if (pid_ < 0) return 0;
  kill(pid_, SIGTERM);
  kill(pid_, SIGCONT);
  // It cannot end before its last records are out.
  ByteBuffer unwanted(kPipeSize);
  while (read_fully(fd(), unwanted) == unwanted.size()) {
  }
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = -1;
  return status;
}

}  // namespace kvmprof::record
