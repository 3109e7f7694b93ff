#include "kvmprof/events/open/workload.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/stop_request.h"
#include "kvmprof/base/text.h"

namespace kvmprof::events {
namespace {

constexpr int kNotRun = 127;
constexpr int kKilledBase = 128;
constexpr std::chrono::seconds kTimeToEnd{3};
constexpr int kEndPollMs = 100;

[[noreturn]] void run_when_told(std::vector<std::string>& command, int channel) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  char go = 0;
  if (read_fully(channel, mutable_bytes_of(go)) == sizeof go) {
    execvp(words.front(), words.data());
    const int code = errno;
    write_fully(channel, bytes_of(code));
  }
  _exit(kNotRun);
}

}  // namespace

Workload::Workload(std::vector<std::string> command, const std::vector<int>& diverted,
                   const Inheritance& inheritance)
    : program_(printable(command.front())) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_errno("cannot start {}", program_);
  }
  channel_ = UniqueFd(ends[0]);
  const UniqueFd childs_end(ends[1]);

  pid_ = fork();
  if (pid_ < 0) fail_errno("cannot start {}", program_);
  if (pid_ > 0) return;
  channel_ = {};
  inheritance.restore();
  for (const int fd : diverted) dup2(STDERR_FILENO, fd);
  run_when_told(command, childs_end.get());
}

Workload::~Workload() {
  if (!has_ended() && !is_left_running_) kill(pid_, SIGTERM);
}

void Workload::start() {
  const UniqueFd channel = std::move(channel_);
  if (!write_fully(channel.get(), bytes_of('!'))) fail_errno("cannot start {}", program_);
  int code = 0;
  if (read_fully(channel.get(), mutable_bytes_of(code)) == sizeof code) {
    fail("cannot run {}: {}", program_, errno_text(code));
  }
}

bool Workload::has_ended() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : kKilledBase + WTERMSIG(status);
  }
  return status_.has_value();
}

std::optional<int> Workload::end(const Signals& signals) {
  if (!has_ended()) {
    kill(pid_, SIGTERM);
    kill(pid_, SIGCONT);
  }
  constexpr auto kNever = std::chrono::steady_clock::time_point::max();
  auto limit = kNever;
  while (!has_ended()) {
    const auto now = std::chrono::steady_clock::now();
    if (limit == kNever && stop_was_requested()) limit = now + kTimeToEnd;
    is_left_running_ = now >= limit;
    if (is_left_running_) break;
    pollfd arrival{.fd = signals.fd(), .events = POLLIN, .revents = 0};
    poll(&arrival, 1, limit == kNever ? -1 : kEndPollMs);
    if (signals.take_stop_request()) {
      kill(pid_, SIGKILL);
      limit = kNever;
    }
  }
  return status_;
}

}  // namespace kvmprof::events
