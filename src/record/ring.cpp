#include "ring.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "kvmprof/base/error.h"
#include "kvmprof/record/perf_event_open.h"

#include "event_plan.h"
#include "kernel_limits.h"

namespace kvmprof {

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

std::optional<Ring> Ring::create(int cpu, size_t size, size_t wakeup_bytes, const Attr& like) {
  Attr attr = idle_event_like(like);
  attr.set(AttrFlag::Watermark);
  attr.wakeup = static_cast<uint32_t>(wakeup_bytes);
  UniqueFd fd = open_perf_event(attr, {.cpu = cpu});
  if (!fd && errno == EMFILE) fail("cannot create the buffers: {}", explain_descriptor_limit());
  if (!fd) fail_errno("cannot create the buffer of CPU {}", cpu);

  if (std::optional<Ring> ring = of_event(std::move(fd), size)) return ring;
  if (errno == EPERM) return std::nullopt;
  fail("cannot map the buffer of CPU {}: {}; try a smaller -m", cpu, errno_text(errno));
}

std::optional<Ring> Ring::of_event(UniqueFd event, size_t size) {
  // Mapping it writable tells the kernel not to overwrite what we have not taken.
  MemoryMap map(event.get(), page_size() + size, PROT_READ | PROT_WRITE, MAP_SHARED);
  if (!map) return std::nullopt;
  return Ring(std::move(event), std::move(map));
}

void Ring::connect(int event_fd) const {
  if (ioctl(event_fd, PERF_EVENT_IOC_SET_OUTPUT, fd_.get()) != 0) {
    fail_errno("cannot connect an event to its buffer");
  }
}

perf_event_mmap_page& Ring::control() const {
  return *reinterpret_cast<perf_event_mmap_page*>(map_.bytes().data());
}

uint64_t Ring::head() const {
  return std::atomic_ref(control().data_head).load(std::memory_order_acquire);
}

void Ring::mark() { mark_ = head(); }

void Ring::take_marked(ByteBuffer& out) {
  was_full_ = false;
  if (taken_ == mark_) return;
  const Bytes data = map_.bytes().subspan(page_size());
  const uint64_t tail = taken_;
  while (taken_ != mark_) {
    const Bytes to_the_end = data.subspan(taken_ % data.size());
    const Bytes piece = to_the_end.first(std::min(to_the_end.size(), mark_ - taken_));
    ByteWriter(out).bytes(piece);
    taken_ += piece.size();
  }
  std::atomic_ref(control().data_tail).store(taken_);
  was_full_ = head() - tail + std::min<size_t>(UINT16_MAX, data.size() / 2) > data.size();
  has_been_full_ |= was_full_;
}

}  // namespace kvmprof
