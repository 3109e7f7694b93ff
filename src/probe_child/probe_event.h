#pragma once

#include <vector>

#include "kvmprof/events/rings/ring.h"
#include "kvmprof/perfdata/format/sample.h"

namespace kvmprof::probe::child {

// The sampling event of one vCPU's thread. Each of its samples sends a signal.
class SignallingEvent {
 public:
  // Like `attr`, but disabled and with a fixed period. Throws Error.
  SignallingEvent(const perfdata::Attr& attr, int tid);

  int fd() const { return ring_.fd(); }
  void send_signal(int signal, int tid) const;
  void enable() const;
  void disable() const;
  // The time on the clock of its samples.
  uint64_t now() const;

  // All samples since clear(), which ends their life, as does the next call.
  std::span<perfdata::Sample> collect();
  // Returns how many the kernel has dropped since the last call.
  uint64_t clear();

 private:
  perfdata::Attr attr_;
  events::Ring ring_;
  ByteBuffer records_;
  std::vector<perfdata::Sample> samples_;
  uint64_t lost_ = 0;
};

}  // namespace kvmprof::probe::child
