#pragma once

#include <linux/perf_event.h>

#include <atomic>
#include <cstdint>
#include <optional>

#include "kvmprof/base/os/file.h"
#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::events {

size_t page_size();

// A buffer that the kernel fills with the records of one CPU. A ring belongs to an idle event on
// our own thread, so that it outlives the threads whose events write to it.
class Ring {
 public:
  // `size` is a power of two. fd() becomes readable after each `wakeup_bytes`. Only events on the
  // clock of `like` can write to it. Gives nothing when the user may not lock so much memory.
  static std::optional<Ring> create(int cpu, size_t size, size_t wakeup_bytes,
                                    const perfdata::Attr& like);
  // The buffer of one event on one thread. Gives nothing, with errno set, when the kernel refuses.
  static std::optional<Ring> of_event(UniqueFd event, size_t size);

  int fd() const { return fd_.get(); }
  size_t size() const { return data_.size(); }
  perf_event_mmap_page& control() const {
    return *reinterpret_cast<perf_event_mmap_page*>(map_.bytes().data());
  }
  // Makes an event of the same CPU write here.
  void connect(int event_fd) const;

  // Notes how far the kernel has written.
  void mark() { mark_ = head(); }
  // Appends all records up to the mark, and gives their room back to the kernel. Returns whether
  // there had been too little room left for a large record.
  bool take_marked(ByteBuffer& out);

 private:
  Ring(UniqueFd fd, MemoryMap map)
      : fd_(std::move(fd)), map_(std::move(map)), data_(map_.bytes().subspan(page_size())) {}
  uint64_t head() const {
    return std::atomic_ref(control().data_head).load(std::memory_order_acquire);
  }

  UniqueFd fd_;
  MemoryMap map_;
  Bytes data_;
  uint64_t taken_ = 0;
  uint64_t mark_ = 0;
};

}  // namespace kvmprof::events
