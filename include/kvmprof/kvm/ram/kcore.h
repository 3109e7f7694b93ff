#pragma once

#include <string>
#include <vector>

#include "kvmprof/base/os/file.h"
#include "kvmprof/guest/kernel/kernel_types.h"

namespace kvmprof::kvm {

using HostAddress = Address<struct HostKernelSpace>;

// The memory of the host's running kernel, which /proc/kcore shows as an ELF core file.
class Kcore {
 public:
  // Throws Error.
  explicit Kcore(const std::string& path);

  // A member of the struct at `object`. Zero when it cannot be read.
  uint64_t value(HostAddress object, guest::KernelField field) const;
  HostAddress pointer(HostAddress object, guest::KernelField field) const {
    return HostAddress(value(object, field));
  }
  // Zeros when it cannot be read.
  ByteBuffer copy(HostAddress start, size_t size) const;

 private:
  struct Segment {
    Range<HostAddress> range;
    uint64_t file_offset = 0;
  };

  UniqueFd file_;
  std::vector<Segment> segments_;
};

}  // namespace kvmprof::kvm
