#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <vector>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof::http {

// Descriptors to wait for, which is itself readable when one of them is ready.
class EpollSet {
 public:
  EpollSet() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!epoll_) fail_errno("cannot create an epoll descriptor");
  }

  int fd() const { return epoll_.get(); }

  void add(int fd, uint32_t events, uint64_t tag = 0) const {
    if (!control(EPOLL_CTL_ADD, fd, events, tag)) fail_errno("cannot wait for a descriptor");
  }
  void change(int fd, uint32_t events) const { control(EPOLL_CTL_MOD, fd, events, 0); }
  void remove(int fd) const { control(EPOLL_CTL_DEL, fd, 0, 0); }

  // The tags of some that are ready. A negative time has no end.
  std::vector<uint64_t> wait(int milliseconds) const {
    epoll_event events[256];
    const int count = epoll_wait(fd(), events, std::size(events), milliseconds);
    std::vector<uint64_t> tags(count < 0 ? 0 : static_cast<size_t>(count));
    for (size_t i = 0; i < tags.size(); ++i) tags[i] = events[i].data.u64;
    return tags;
  }

 private:
  bool control(int operation, int fd, uint32_t events, uint64_t tag) const {
    epoll_event event{.events = events, .data = {.u64 = tag}};
    return epoll_ctl(epoll_.get(), operation, fd, &event) == 0;
  }

  UniqueFd epoll_;
};

}  // namespace kvmprof::http
