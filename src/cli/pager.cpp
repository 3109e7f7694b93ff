#include "pager.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/pipe.h"
#include "kvmprof/base/text.h"
#include "kvmprof/tui/terminal/terminal.h"

namespace kvmprof::cli {
namespace {

// The shell's statuses for a program that it cannot run, and for one that it cannot find.
constexpr int kNotRunnable = 126;
constexpr int kNotFound = 127;
constexpr size_t kComparedBytes = 4096;

std::string chosen_pager() {
  for (const char* const variable : {"PERF_PAGER", "PAGER"}) {
    if (const char* const command = std::getenv(variable)) return std::string(trim(command));
  }
  return R"sh("$(command -v pager || command -v less || echo cat)")sh";
}

// Makes less leave at once if all fits on one screen, show colours, cut long lines, and leave the
// text on the screen. The trap keeps the shell waiting for a pager that survives Ctrl-C.
constexpr std::string_view kPreamble = R"(export LESS="${LESS-FRSX}"; trap : INT QUIT; )";

}  // namespace

std::unique_ptr<Pager> Pager::open(Messages& messages) {
  if (!tui::Terminal::is_available() || tcgetpgrp(STDOUT_FILENO) != getpgrp()) return nullptr;
  const std::string command = chosen_pager();
  if (command.empty() || command == "cat") return nullptr;
  try {
    return std::make_unique<Pager>(std::string(kPreamble) + command, messages);
  } catch (const std::system_error&) {
    return nullptr;  // no thread can be started, as at a limit on processes
  } catch (const Error&) {
    return nullptr;  // or there is no descriptor left
  }
}

Pager::Pager(std::string command, Messages& messages)
    : command_(std::move(command)),
      messages_(messages),
      terminal_(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) {
  std::array<int, 2> ends{};
  if (!terminal_ || pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot start the pager");
  text_ = UniqueFd(ends[0]);
  const UniqueFd writing_end(ends[1]);
  server_ = std::thread([this] { serve(); });  // first, so that a failure leaves nothing to undo
  dup2(writing_end.get(), STDOUT_FILENO);
  if (isatty(STDERR_FILENO)) messages_.hold();
}

Pager::~Pager() {
  command_has_ended_ = true;
  dup2(terminal_.get(), STDOUT_FILENO);  // which closes the pipe
  server_.join();
  messages_.release();
}

void Pager::serve() {
  pollfd arrival{.fd = text_.get(), .events = POLLIN, .revents = 0};
  while (poll(&arrival, 1, -1) < 0 && errno == EINTR) continue;
  if ((arrival.revents & POLLIN) == 0) return;
  messages_.end_progress();
  if (!run_pager()) return copy_to_terminal();
  if (command_has_ended_) return;
  messages_.release();
  _exit(0);
}

bool Pager::run_pager() const {
  // Ctrl-C is for the pager. Were we to die of it, the shell and the pager would share the keys.
  const auto on_interrupt = std::signal(SIGINT, SIG_IGN);
  const auto on_quit = std::signal(SIGQUIT, SIG_IGN);
  const auto restore_signals = [&] {
    std::signal(SIGINT, on_interrupt);
    std::signal(SIGQUIT, on_quit);
  };
  const std::optional<std::string> start = peek_into_pipe(text_.get(), kComparedBytes);
  const pid_t pid = fork();
  if (pid == 0) {
    restore_signals();
    dup2(text_.get(), STDIN_FILENO);
    dup2(terminal_.get(), STDOUT_FILENO);
    execl("/bin/sh", "sh", "-c", command_.c_str(), nullptr);
    _exit(kNotFound);
  }
  int status = 0;
  while (pid > 0 && waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
  restore_signals();
  // A shell that cannot fork has no status of its own for that, but it leaves the text unread.
  if (status != 0 && start && peek_into_pipe(text_.get(), start->size()) == start) return false;
  return pid > 0 && WEXITSTATUS(status) != kNotFound && WEXITSTATUS(status) != kNotRunnable;
}

void Pager::copy_to_terminal() const {
  std::array<char, 4096> chunk{};
  for (ssize_t size = 0; (size = read(text_.get(), chunk.data(), chunk.size())) > 0;) {
    write_fully(terminal_.get(), as_bytes(std::string_view(chunk.begin(), chunk.begin() + size)));
  }
}

}  // namespace kvmprof::cli
