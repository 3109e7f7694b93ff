// The buffers into which the CPU writes a hardware trace.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kvmprof/events/open/perf_event_open.h"
#include "kvmprof/events/rings/ring.h"
#include "kvmprof/events/trace/aux_plan.h"

namespace kvmprof::events {

// Bytes of a trace where they lie in the buffer: the second run is from after its wrap.
struct AuxRuns {
  uint64_t offset = 0;  // among all that went into the buffer
  std::array<Bytes, 2> runs;

  size_t size() const { return runs[0].size() + runs[1].size(); }
};

// That of one CPU or thread, with the ring that it hangs on. Only an event that traces can have
// one, so unlike the other rings this belongs to an event of a target.
class AuxBuffer {
 public:
  // Throws Error.
  AuxBuffer(int trace_fd, EventTarget owner, const AuxPlan& plan);

  // The half that is not the buffer's own is -1.
  int cpu() const { return owner_.cpu; }
  int tid() const { return owner_.tid; }
  // The kernel's ids of the events whose samples hold its trace.
  std::span<const uint64_t> sampler_ids() const { return sampler_ids_; }
  perfdata::TscConversion tsc_conversion() const;

  // Appends the records of the trace's group.
  void take_records(ByteBuffer& out);
  // For a trace that is kept whole. The bytes stay until release().
  AuxRuns unread() const;
  void release(const AuxRuns& read);
  // For one that is overwritten, and is switched off: at most its last `size` bytes.
  AuxRuns take_last(size_t size);
  void set_tracing(bool on) const;

 private:
  friend class AuxBuffers;

  struct Unmapper {
    size_t size;
    void operator()(std::byte* area) const;
  };

  Bytes bytes() const { return {area_.get(), area_.get_deleter().size}; }
  uint64_t head() const;
  AuxRuns runs_between(uint64_t start, uint64_t end) const;

  EventTarget owner_;
  Ring ring_;
  std::unique_ptr<std::byte, Unmapper> area_;
  std::vector<int> trace_fds_;
  std::vector<uint64_t> sampler_ids_;
  uint64_t taken_ = 0;
};

class AuxBuffers {
 public:
  // Makes an event of the trace's group write to the buffer of its CPU or thread, which the first
  // one makes. The descriptor must stay open until clear(). Throws Error.
  void connect(int fd, const perfdata::Attr& attr, EventTarget target, const AuxPlan& plan);
  void clear() { buffers_.clear(); }

  std::span<AuxBuffer> all() { return buffers_; }
  // Readable when a buffer is filling up, until the next call of forget_wakeups().
  int fd() const { return wakeups_.get(); }
  void forget_wakeups() const;

 private:
  std::vector<AuxBuffer> buffers_;
  UniqueFd wakeups_;
};

}  // namespace kvmprof::events
