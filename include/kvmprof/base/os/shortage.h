// A look-up that fails for lack of descriptors or memory looks to its caller like a file or a name
// that is not there. Both belong to the whole process, which so remembers that they ran short.
#pragma once

#include <cerrno>

namespace kvmprof::inline base {

// Call it with the errno of a failure that the caller goes on from. Other causes are ignored.
void remember_shortage(int code);
// EMFILE, ENFILE or ENOMEM if one was remembered, or else 0.
int remembered_shortage();

// For a stretch of calls into a C library that may go on from a failure without telling of it.
class ShortageWatch {
 public:
  ShortageWatch() { errno = 0; }
  ShortageWatch(const ShortageWatch&) = delete;
  ShortageWatch& operator=(const ShortageWatch&) = delete;
  ~ShortageWatch() {
    remember_shortage(errno);
    if (earlier_ == ENOMEM || errno == 0) errno = earlier_;  // for an outer watch
  }

 private:
  int earlier_ = errno;
};

}  // namespace kvmprof::inline base
