#include "kvmprof/base/os/stop_request.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>

#include "kvmprof/base/os/clock_time.h"

namespace kvmprof::inline base {
namespace {

constexpr std::array kStopSignals{SIGINT, SIGTERM, SIGHUP};
// One request may arrive twice: timeout(1) sends to the process and to its group.
constexpr uint64_t kEchoNs = 1'000'000'000;
constexpr unsigned kLastGraceSeconds = 10;
constexpr int kLongestStallMs = 2000;

// A signal handler takes no argument, so it has to find these here.
struct StopRequests {
  std::atomic<int> relay = 0;
  std::atomic<uint64_t> first_time = 0;
  std::atomic<bool> was_repeated = false;
  std::atomic<uint64_t> stalled_descriptors = 0;  // a bit for each, modulo 64
};

StopRequests& stop_requests() {
  static constinit StopRequests requests;
  return requests;
}

void on_stop_request(int /*number*/) {
  const int pending = errno;
  StopRequests& requests = stop_requests();
  const uint64_t now = clock_time(CLOCK_MONOTONIC);
  if (uint64_t first = 0; !requests.first_time.compare_exchange_strong(first, now) &&
                          now > first + kEchoNs && !requests.was_repeated.exchange(true)) {
    alarm(kLastGraceSeconds);
  }
  kill(getpid(), requests.relay);
  errno = pending;
}

void handle_stop_signals(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  sigset_t handled;
  sigemptyset(&handled);
  for (const int number : kStopSignals) {
    struct sigaction earlier{};
    sigaction(number, nullptr, &earlier);
    // nohup must hold. A shell ignores SIGINT for every background job, which means nothing.
    if (number == SIGHUP && earlier.sa_handler == SIG_IGN) continue;
    sigaction(number, &action, nullptr);
    sigaddset(&handled, number);
  }
  pthread_sigmask(SIG_UNBLOCK, &handled, nullptr);
}

}  // namespace

void catch_stop_requests(int relay) {
  stop_requests().relay = relay;
  handle_stop_signals(on_stop_request);
}

void die_of_stop_requests() {
  handle_stop_signals(SIG_DFL);
  alarm(0);
  stop_requests().first_time = 0;
}

bool stop_was_requested() { return stop_requests().first_time != 0; }

bool must_not_block() { return stop_was_requested() && gettid() == getpid(); }

bool wait_briefly_for_room(int fd) {
  std::atomic<uint64_t>& stalled = stop_requests().stalled_descriptors;
  const uint64_t bit = uint64_t{1} << (static_cast<unsigned>(fd) % 64);
  pollfd room{.fd = fd, .events = POLLOUT, .revents = 0};
  // In steps, so that a further signal neither ends the wait nor starts it over.
  constexpr int kStepMs = 100;
  for (int left = (stalled & bit) != 0 ? 0 : kLongestStallMs; left >= 0; left -= kStepMs) {
    if (poll(&room, 1, left > 0 ? kStepMs : 0) > 0) return true;
  }
  stalled |= bit;
  errno = EINTR;
  return false;
}

HeldSignals::HeldSignals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &former_);
}

}  // namespace kvmprof::inline base
