#include "kvmprof/events/rings/ring.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/events/open/event_plan.h"
#include "kvmprof/events/open/kernel_limits.h"
#include "kvmprof/events/open/perf_event_open.h"

namespace kvmprof::events {

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

std::optional<Ring> Ring::create(int cpu, size_t size, size_t wakeup_bytes,
                                 const perfdata::Attr& like) {
  perfdata::Attr attr = idle_event_like(like);
  attr.set(perfdata::AttrFlag::Watermark);
  attr.wakeup = static_cast<uint32_t>(wakeup_bytes);
  UniqueFd fd = open_perf_event(attr, {.cpu = cpu});
  if (!fd && errno == EMFILE) fail("cannot create the buffers: {}", explain_descriptor_limit());
  if (!fd) fail_errno("cannot create the buffer of CPU {}", cpu);

  if (std::optional<Ring> ring = of_event(std::move(fd), size)) return ring;
  if (errno == EPERM) return std::nullopt;
  fail("cannot map the buffer of CPU {}: {}; try a smaller -m", cpu, errno_text(errno));
}

std::optional<Ring> Ring::of_event(UniqueFd event, size_t size) {
  // A writable mapping tells the kernel not to overwrite what we have not taken.
  MemoryMap map(event.get(), page_size() + size, PROT_READ | PROT_WRITE, MAP_SHARED);
  if (!map) return std::nullopt;
  return Ring(std::move(event), std::move(map));
}

void Ring::connect(int event_fd) const {
  if (ioctl(event_fd, PERF_EVENT_IOC_SET_OUTPUT, fd_.get()) != 0) {
    fail_errno("cannot connect an event to its buffer");
  }
}

bool Ring::take_marked(ByteBuffer& out) {
  if (taken_ == mark_) return false;
  const size_t size = mark_ - taken_;
  const Bytes to_the_end = data_.subspan(taken_ & (data_.size() - 1));
  const size_t unwrapped = std::min(size, to_the_end.size());
  ByteWriter(out).bytes(to_the_end.first(unwrapped));
  ByteWriter(out).bytes(data_.first(size - unwrapped));
  std::atomic_ref(control().data_tail).store(mark_);
  const uint64_t most_used = head() - std::exchange(taken_, mark_);
  return most_used + std::min<size_t>(UINT16_MAX, data_.size() / 2) > data_.size();
}

}  // namespace kvmprof::events
