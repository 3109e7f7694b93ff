#include "kvmprof/events/trace/aux_buffers.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "kvmprof/base/error.h"
#include "kvmprof/events/open/kernel_limits.h"

namespace kvmprof::events {
namespace {

[[noreturn]] void fail_to_map_trace() {
  const int code = errno;
  fail("cannot map the buffers of the trace: {}; try smaller sizes with -m DATA,TRACE",
       code == EPERM ? explain_locked_memory_limit() : errno_text(code));
}

Ring ring_of_trace(int fd, size_t size) {
  std::optional<Ring> ring = Ring::of_event(UniqueFd(fcntl(fd, F_DUPFD_CLOEXEC, 0)), size);
  if (!ring) fail_to_map_trace();
  return std::move(*ring);
}

}  // namespace

void AuxBuffer::Unmapper::operator()(std::byte* area) const { munmap(area, size); }

AuxBuffer::AuxBuffer(int trace_fd, EventTarget owner, const AuxPlan& plan)
    : owner_(owner),
      ring_(ring_of_trace(trace_fd, plan.ring_size)),
      area_(nullptr, Unmapper{plan.buffer_size}) {
  const size_t offset = page_size() + ring_.size();
  ring_.control().aux_offset = offset;
  ring_.control().aux_size = plan.buffer_size;
  // As with a ring, the CPU overwrites what we have not taken unless the mapping is writable.
  const int protection = PROT_READ | (plan.kept == AuxPlan::Kept::Whole ? PROT_WRITE : 0);
  void* const area =
      mmap(nullptr, plan.buffer_size, protection, MAP_SHARED, trace_fd, static_cast<off_t>(offset));
  if (area == MAP_FAILED) fail_to_map_trace();
  area_.reset(static_cast<std::byte*>(area));
}

// The kernel changes the lock before and after it changes the rest.
perfdata::TscConversion AuxBuffer::tsc_conversion() const {
  constexpr int kTries = 1000;
  perf_event_mmap_page& page = ring_.control();
  const std::atomic_ref lock(page.lock);
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const uint32_t before = lock.load(std::memory_order_acquire);
    const perfdata::TscConversion conversion{page.time_shift, page.time_mult, page.time_zero};
    const bool is_valid = page.cap_user_time_zero != 0;
    std::atomic_signal_fence(std::memory_order_seq_cst);  // x86 keeps loads in order
    if (lock.load() == before && before % 2 == 0)
      return is_valid ? conversion : perfdata::TscConversion();
  }
  return {};
}

void AuxBuffer::take_records(ByteBuffer& out) {
  ring_.mark();
  ring_.take_marked(out);
}

uint64_t AuxBuffer::head() const {
  return std::atomic_ref(ring_.control().aux_head).load(std::memory_order_acquire);
}

AuxRuns AuxBuffer::runs_between(uint64_t start, uint64_t end) const {
  const size_t size = std::min<uint64_t>(end - start, bytes().size());
  const Bytes to_the_end = bytes().subspan((end - size) & (bytes().size() - 1));
  const size_t unwrapped = std::min(size, to_the_end.size());
  return {.offset = end - size,
          .runs = {to_the_end.first(unwrapped), bytes().first(size - unwrapped)}};
}

AuxRuns AuxBuffer::unread() const { return runs_between(taken_, head()); }

void AuxBuffer::release(const AuxRuns& read) {
  taken_ = read.offset + read.size();
  std::atomic_ref(ring_.control().aux_tail).store(taken_);
}

// Here the head is only a place in the buffer, which began as zeros. Once it has gone round,
// nothing tells how often, so snapshots may overlap. Decoders look for that.
AuxRuns AuxBuffer::take_last(size_t size) {
  uint64_t end = head() & (bytes().size() - 1);
  uint64_t start = std::exchange(taken_, end);
  const auto is_written = [](std::byte byte) { return byte != std::byte{0}; };
  if (end < start || std::ranges::any_of(bytes().subspan(end), is_written)) {
    start = end;
    end += bytes().size();
  }
  return runs_between(end - std::min<uint64_t>(end - start, size), end);
}

void AuxBuffer::set_tracing(bool on) const {
  for (const int fd : trace_fds_) ioctl(fd, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

void AuxBuffers::connect(int fd, const perfdata::Attr& attr, EventTarget target,
                         const AuxPlan& plan) {
  const EventTarget owner{.tid = plan.per_thread ? target.tid : -1, .cpu = target.cpu};
  auto buffer = std::ranges::find_if(buffers_, [&](const AuxBuffer& other) {
    return other.cpu() == owner.cpu && other.tid() == owner.tid;
  });
  if (buffer == buffers_.end()) {
    buffer = buffers_.emplace(buffers_.end(), fd, owner, plan);
  } else {
    buffer->ring_.connect(fd);
  }
  if (uint64_t id = 0; attr.samples(PERF_SAMPLE_AUX) && ioctl(fd, PERF_EVENT_IOC_ID, &id) == 0)
    buffer->sampler_ids_.push_back(id);
  if (attr.type != plan.pmu.type) return;

  buffer->trace_fds_.push_back(fd);
  // The event of a thread that has ended hangs up for good, and wakes us only once in this way.
  if (!wakeups_) wakeups_ = UniqueFd(epoll_create1(EPOLL_CLOEXEC));
  epoll_event wanted{.events = EPOLLIN | EPOLLET, .data = {}};
  if (epoll_ctl(wakeups_.get(), EPOLL_CTL_ADD, fd, &wanted) != 0)
    fail_errno("cannot wait for the trace");
}

void AuxBuffers::forget_wakeups() const {
  std::array<epoll_event, 64> unused{};
  epoll_wait(wakeups_.get(), unused.data(), unused.size(), 0);
}

}  // namespace kvmprof::events
