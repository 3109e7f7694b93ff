#pragma once

#include <sys/resource.h>

#include <csignal>
#include <map>

namespace kvmprof::events {

// What a child inherits and a profiler changes in itself: how signals are handled, and the limit on
// open files. An object holds them as they were when it was made.
class Inheritance {
 public:
  Inheritance();

  // For a child between fork and exec.
  void restore() const;

 private:
  sigset_t blocked_{};
  std::map<int, struct sigaction> actions_;
  rlimit open_files_{};
};

}  // namespace kvmprof::events
