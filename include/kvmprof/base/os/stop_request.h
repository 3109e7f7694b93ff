// The signals that ask a command to stop, for commands that have something to finish first.
#pragma once

#include <csignal>

namespace kvmprof::inline base {

// From now on SIGINT, SIGTERM and SIGHUP interrupt the main thread's system call, and raise
// `relay`, which the caller has blocked. A request that is repeated after a second or more leaves
// the process ten seconds to live, whatever it waits for.
void catch_stop_requests(int relay);
// Makes those signals fatal again.
void die_of_stop_requests();
bool stop_was_requested();

// Whether the calling thread is the main one, and has been asked to stop.
bool must_not_block();
// For such a thread. False, with errno set, when `fd` takes nothing for two seconds; from then on,
// that descriptor is not waited for.
bool wait_briefly_for_room(int fd);

// Puts off the calling thread's signals, over a few steps that must not be parted.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { pthread_sigmask(SIG_SETMASK, &former_, nullptr); }

 private:
  sigset_t former_{};
};

}  // namespace kvmprof::inline base
