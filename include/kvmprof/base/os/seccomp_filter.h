#pragma once

#include <seccomp.h>

#include <cstdint>
#include <string_view>

#include "kvmprof/base/os/file.h"

namespace kvmprof::inline base {

// An allow-list of system calls; the others fail with EPERM. It starts with those that any process
// needs: for memory that is not executable, time, its own signals and descriptors that it has.
// Each method throws Error when libseccomp or the kernel refuses.
class SeccompFilter {
 public:
  SeccompFilter();

  // `names` are parted by blanks, and are allowed with any arguments.
  void allow_all(std::string_view names);
  // Where an argument, counted from zero, has this value in the bits of `mask`.
  void allow(int call, unsigned argument, uint64_t value, uint64_t mask = UINT32_MAX);
  void pretend_absent(int call);

  // For good, and for the calling thread and those that it starts. Sets no_new_privs first.
  void load();

 private:
  CHandle<void, seccomp_release> filter_;
};

}  // namespace kvmprof::inline base
