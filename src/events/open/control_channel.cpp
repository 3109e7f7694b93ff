#include "kvmprof/events/open/control_channel.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "kvmprof/base/choices.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/events_counters.h"

namespace kvmprof::events {
namespace {

constexpr auto kControlWords =
    std::to_array<Choice<ControlCommand::Kind>>({{"enable", ControlCommand::Kind::Enable},
                                                 {"disable", ControlCommand::Kind::Disable},
                                                 {"evlist", ControlCommand::Kind::ListEvents},
                                                 {"snapshot", ControlCommand::Kind::Snapshot},
                                                 {"stop", ControlCommand::Kind::Stop},
                                                 {"ping", ControlCommand::Kind::Ping}});

constexpr std::string_view kCommandEnds{"\n\0", 2};
// perf sends the string's terminator too, and its clients read five bytes.
constexpr std::string_view kAck{"ack\n\0", 5};
constexpr size_t kLongestCommand = 1024;

void require_inherited(const ControlEnds::End& end, int wrong_access) {
  const int* const fd = std::get_if<int>(&end);
  if (fd == nullptr) return;
  const int flags = fcntl(*fd, F_GETFL);
  if (flags < 0 || (flags & O_PATH) != 0 || (flags & O_ACCMODE) == wrong_access) {
    fail("--control: descriptor {} is not open for {}", *fd,
         wrong_access == O_WRONLY ? "reading" : "writing");
  }
}

// A FIFO that is open both ways waits for no peer, and never ends. An inherited descriptor keeps
// its flags, since it shares them with the command, which may be the one that controls.
UniqueFd open_control_end(const ControlEnds::End& end) {
  const std::string* const path = std::get_if<std::string>(&end);
  UniqueFd fd(path != nullptr ? open(path->c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOCTTY)
                              : fcntl(std::get<int>(end), F_DUPFD_CLOEXEC, 0));
  if (!fd) fail_errno("--control: cannot open {}", path != nullptr ? *path : "the descriptor");
  return fd;
}

bool is_ready_for(int fd, short events) {
  pollfd state{.fd = fd, .events = events, .revents = 0};
  return poll(&state, 1, 0) > 0;
}

// As for perf, it is enough that a line begins with the word.
std::optional<ControlCommand> parse_control_command(std::string_view line) {
  for (const auto& [word, kind] : kControlWords) {
    if (consume_prefix(line, word))
      return ControlCommand{kind, std::string(line.starts_with(' ') ? trim(line) : "")};
  }
  return std::nullopt;
}

bool is_start_of_a_word(std::string_view text) {
  return std::ranges::any_of(kControlWords, [&](const auto& word) {
    return word.name != text && word.name.starts_with(text);
  });
}

}  // namespace

ControlEnds parse_control_ends(std::string_view text) {
  std::string_view rest = text;
  const std::string_view kind = take_until(rest, ':');
  const auto end_of = [&](std::string_view name) -> ControlEnds::End {
    if (kind == "fifo" && !name.empty()) return std::string(name);
    if (const auto fd = parse_integer<int>(trim(name)); kind == "fd" && fd >= 0) return *fd;
    fail_usage("expected fifo:CTL[,ACK] or fd:CTL[,ACK], not '{}'", text);
  };
  ControlEnds ends{.commands = end_of(take_until(rest, ','))};
  if (!rest.empty()) ends.acks = end_of(rest);
  return ends;
}

std::string ControlCommand::confirmation() const {
  const std::string_view state = kind == Kind::Enable ? "enabled" : "disabled";
  return argument.empty() ? fmt::format("Events {}", state)
                          : fmt::format("Event {} {}", printable(argument), state);
}

ControlChannel::ControlChannel(const ControlEnds& ends, Diagnostics& diagnostics)
    : diagnostics_(diagnostics) {
  require_inherited(ends.commands, O_WRONLY);
  if (ends.acks) require_inherited(*ends.acks, O_RDONLY);
  commands_ = open_control_end(ends.commands);
  if (ends.acks) acks_ = open_control_end(*ends.acks);
}

// One read a call, so that a flood of commands cannot keep the caller from its other work.
std::vector<ControlCommand> ControlChannel::receive() {
  has_writer_ = true;
  if (!is_ready_for(commands_.get(), POLLIN)) return {};
  std::array<char, 4 * kLongestCommand> chunk{};
  const ssize_t size = read(commands_.get(), chunk.data(), chunk.size());
  has_writer_ = size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR));
  unfinished_.append(chunk.data(), static_cast<size_t>(std::max<ssize_t>(size, 0)));

  std::vector<ControlCommand> commands;
  std::string_view rest = unfinished_;
  while (!rest.empty()) {
    const size_t end = std::min(rest.find_first_of(kCommandEnds), rest.size());
    // A command needs no newline, so the last one is whole unless more is sure to come.
    const bool goes_on = size == std::ssize(chunk) ? rest.size() < kLongestCommand &&
                                                         is_ready_for(commands_.get(), POLLIN)
                                                   : is_start_of_a_word(rest);
    if (end == rest.size() && has_writer_ && goes_on) break;
    const std::string_view line = rest.substr(0, std::min(end, kLongestCommand));
    rest.remove_prefix(std::min(end + 1, rest.size()));
    if (std::optional<ControlCommand> command = parse_control_command(line)) {
      commands.push_back(std::move(*command));
    } else if (!line.empty()) {
      diagnostics_.count(kUnknownControlCommand, line);
    }
  }
  unfinished_ = std::string(rest);
  return commands;
}

void ControlChannel::acknowledge() {
  if (!acks_) return;
  if (!is_ready_for(acks_.get(), POLLOUT))
    return diagnostics_.count(kAckNotSent, "nobody reads them");
  if (!write_fully(acks_.get(), as_bytes(kAck))) diagnostics_.count(kAckNotSent, errno_text(errno));
}

}  // namespace kvmprof::events
