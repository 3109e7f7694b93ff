#pragma once

#include <linux/perf_event.h>

#include <cstdint>
#include <optional>

#include "kvmprof/base/os/file.h"
#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::events {

size_t page_size();

// A buffer that the kernel fills with the records of one CPU. It belongs to an idle event on our
// own process, so that it outlives the threads whose events write to it.
class Ring {
 public:
  // `size` is a power of two. fd() becomes readable after each `wakeup_bytes`. Only events on the
  // clock of `like` can write to it. Gives nothing when the user may not lock so much memory.
  static std::optional<Ring> create(int cpu, size_t size, size_t wakeup_bytes,
                                    const perfdata::Attr& like);
  // The buffer of one event on one thread. Gives nothing, with errno set, when the kernel refuses.
  static std::optional<Ring> of_event(UniqueFd event, size_t size);

  int fd() const { return fd_.get(); }
  // Makes an event of the same CPU write here.
  void connect(int event_fd) const;

  // Notes how far the kernel has written.
  void mark();
  // The next record before the mark, or nothing. It lasts until the next call, which gives its room
  // back to the kernel. Nothing is copied unless it wraps around the end.
  Bytes next_marked();
  // Appends all records up to the mark.
  void take_marked(ByteBuffer& out);
  // Whether there was too little room left for a large record: since the last mark, and ever.
  bool was_full() const { return was_full_; }
  bool has_been_full() const { return has_been_full_; }

 private:
  Ring(UniqueFd fd, MemoryMap map)
      : fd_(std::move(fd)), map_(std::move(map)), data_(map_.bytes().subspan(page_size())) {}
  perf_event_mmap_page& control() const;
  uint64_t head() const;
  void give_room_back();

  UniqueFd fd_;
  MemoryMap map_;
  Bytes data_;
  ByteBuffer wrapped_;
  uint64_t given_back_ = 0;
  uint64_t taken_ = 0;
  uint64_t mark_ = 0;
  bool was_full_ = false;
  bool has_been_full_ = false;
};

}  // namespace kvmprof::events
