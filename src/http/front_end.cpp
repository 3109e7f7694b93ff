#include "kvmprof/http/front_end.h"

#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/own_program.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/http/http_counters.h"

#include "front_protocol.h"
#include "listening_socket.h"
#include "secret_files.h"

namespace kvmprof::http {
namespace {

constexpr std::chrono::seconds kTimeToStart{60};
constexpr std::chrono::seconds kTimeToFinish{2};
constexpr time_t kSecondsToRestart = 1;
// A flood of reports must not keep the caller from its other work.
constexpr int kReportsPerTake = 1024;

FrontSetup read_setup(const FrontSettings& settings, Diagnostics& diagnostics) {
  if (settings.certificate_file.empty() != settings.key_file.empty())
    fail_usage("--tls-cert and --tls-key need each other");
  if (!settings.token_file.empty() && !settings.allowed_users.empty())
    fail_usage("--allow-user cannot go with --token-file, since every user then needs the token");

  FrontSetup setup{.limits = settings.limits, .users = settings.allowed_users};
  setup.users.insert(setup.users.end(), {0, geteuid()});
  if (sudo_caller()) setup.users.push_back(sudo_caller()->uid);
  if (!settings.token_file.empty()) setup.token = read_token(settings.token_file, diagnostics);
  if (!settings.key_file.empty()) {
    setup.certificate = read_certificate(settings.certificate_file);
    setup.key = read_private_key(settings.key_file, diagnostics);
    setup.tls_files = fmt::format("the certificate {} with the key {}", settings.certificate_file,
                                  settings.key_file);
  }
  return setup;
}

Audience audience_of(const FrontSetup& setup) {
  if (!setup.token.empty()) return Audience::Anyone;
  const auto is_other = [](uid_t user) { return user != 0 && user != geteuid(); };
  return std::ranges::any_of(setup.users, is_other) ? Audience::LocalUsers : Audience::OwnUser;
}

std::string describe_end(int status) {
  return WIFSIGNALED(status) ? fmt::format("was ended by signal {}", WTERMSIG(status))
                             : fmt::format("exited with status {}", WEXITSTATUS(status));
}

}  // namespace

// While an HTTP process lives there is a channel to it. Otherwise the timer runs, and at each of
// its ticks the dead process is reaped and another is tried.
class FrontEnd::FrontKeeper {
 public:
  FrontKeeper(const FrontSettings& settings, Diagnostics& diagnostics)
      : diagnostics_(diagnostics),
        setup_(read_setup(settings, diagnostics)),
        socket_(settings.address, audience_of(setup_)),
        timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
    waiter_.add(timer_.get(), EPOLLIN);
    if (!socket_.is_local() && !uses_tls()) diagnostics.count(kTokenInClear, url());
    start();
  }

  ~FrontKeeper() {
    if (channel_) channel_->finish();
    if (!is_reaped_) reap_child(pid_, kTimeToFinish);
  }

  std::string url() const { return socket_.url(uses_tls()); }
  bool uses_tls() const { return !setup_.key.empty(); }
  int fd() const { return waiter_.fd(); }
  int pid() const { return pid_; }

  void wait_until_ready() {
    const auto deadline = std::chrono::steady_clock::now() + kTimeToStart;
    std::optional<Packet> packet;
    while (!(packet = channel_->receive()) && !channel_->has_ended() &&
           std::chrono::steady_clock::now() < deadline) {
      waiter_.wait(1000);
    }
    const std::optional<FrontReport> report = packet ? decode_report(packet->bytes) : std::nullopt;
    if (!report) fail("the HTTP process did not start");
    if (const auto* failed = std::get_if<FrontFailed>(&*report))
      fail("{}", printable(failed->message));
  }

  News take() {
    News news;
    if (uint64_t ticks = 0; read(timer_.get(), &ticks, sizeof ticks) > 0) restart();
    if (!channel_) return news;
    channel_->flush();
    if (!hear_reports(news)) give_up(news);
    return news;
  }

  void answer(RequestId id, Answer answer) {
    if (pending_.erase(id) == 0) return;
    FrontReply reply{.id = id, .answer = std::move(answer)};
    if (reply.answer.body) {
      // The HTTP process gets a descriptor through which it can only read.
      reply.answer.body = open_regular_file(path_of_fd(reply.answer.body.get()));
      if (reply.answer.body && channel_->queued_file_bytes() <= setup_.limits.held_bytes) {
        reply.size = file_size(reply.answer.body.get());
      } else {
        reply.answer = {.status = 503};
      }
    }
    channel_->send(encode_reply(std::move(reply)));
  }

 private:
  void start() {
    Packet setup = encode_setup(setup_);
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
      fail_errno("cannot create a socket for the HTTP process");
    UniqueFd near_end(ends[0]);
    const UniqueFd far_end(ends[1]);
    const int pid = start_own_program(
        {kFrontName, kFrontCommand, std::to_string(socket_.fd()), std::to_string(far_end.get())},
        std::array{socket_.fd(), far_end.get()});
    if (pid < 0) fail_errno("cannot start the HTTP process");
    pid_ = pid;
    is_reaped_ = false;
    channel_.emplace(std::move(near_end), waiter_, FrontChannel::Files::Refused);
    channel_->send(std::move(setup));
  }

  void restart() try {
    if (!is_reaped_) {
      int status = 0;
      if (waitpid(pid_, &status, WNOHANG) == 0) return;
      is_reaped_ = true;
      diagnostics_.count(kFrontEnded, pid_, describe_end(status));
    }
    start();
    tick_every(0);
  } catch (const Error& error) {
    diagnostics_.count(kFrontNotStarted, error.what());
  }

  void tick_every(time_t seconds) const {
    const itimerspec times{.it_interval = {seconds, 0}, .it_value = {seconds, 0}};
    timerfd_settime(timer_.get(), 0, &times, nullptr);
  }

  // False when the process has ended, or has broken the protocol.
  bool hear_reports(News& news) {
    for (int i = 0; i < kReportsPerTake; ++i) {
      const std::optional<Packet> packet = channel_->receive();
      if (!packet) break;
      std::optional<FrontReport> report = decode_report(packet->bytes);
      if (!report || !hear(std::move(*report), news)) return false;
    }
    return !channel_->has_ended();
  }

  bool hear(FrontReport report, News& news) {
    if (auto* const request = std::get_if<Request>(&report)) {
      if (request->id != RequestId{setup_.first_request++} ||
          pending_.size() >= setup_.limits.requests) {
        return false;
      }
      pending_.insert(request->id);
      news.requests.push_back(std::move(*request));
    } else if (const auto* const abandoned = std::get_if<RequestAbandoned>(&report)) {
      abandon(abandoned->id, news);
    } else if (const auto* const failed = std::get_if<FrontFailed>(&report)) {
      diagnostics_.count(kFrontNotStarted, printable(failed->message));
      return false;
    }
    return true;
  }

  // The answer may have crossed the report, and the caller may not have seen the request yet.
  void abandon(RequestId id, News& news) {
    if (pending_.erase(id) == 0) return;
    if (std::erase_if(news.requests, [id](const Request& fresh) { return fresh.id == id; }) == 0)
      news.abandoned.push_back(id);
  }

  void give_up(News& news) {
    kill(pid_, SIGKILL);
    channel_.reset();
    while (!pending_.empty()) abandon(*pending_.begin(), news);
    tick_every(kSecondsToRestart);
  }

  Diagnostics& diagnostics_;
  FrontSetup setup_;  // for the next process, so its first request is the one expected next
  ListeningSocket socket_;
  EpollSet waiter_;
  UniqueFd timer_;
  std::optional<FrontChannel> channel_;
  int pid_ = 0;
  bool is_reaped_ = true;
  std::set<RequestId> pending_;  // empty while there is no channel
};

FrontEnd::FrontEnd(const FrontSettings& settings, Diagnostics& diagnostics)
    : keeper_(std::make_unique<FrontKeeper>(settings, diagnostics)) {
  keeper_->wait_until_ready();
}

FrontEnd::~FrontEnd() = default;

std::string FrontEnd::url() const { return keeper_->url(); }
bool FrontEnd::uses_tls() const { return keeper_->uses_tls(); }
int FrontEnd::fd() const { return keeper_->fd(); }
int FrontEnd::pid() const { return keeper_->pid(); }
FrontEnd::News FrontEnd::take() { return keeper_->take(); }
void FrontEnd::answer(RequestId id, Answer answer) { keeper_->answer(id, std::move(answer)); }

}  // namespace kvmprof::http
