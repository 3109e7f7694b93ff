#pragma once

#include <vector>

#include "kvmprof/guest/kernel/kernel_types.h"

namespace kvmprof::guest {

// Remembers what some places in a guest's RAM held, and tells in one batched read whether they
// still do. The addresses are physical, so a page that is mapped elsewhere goes unnoticed.
class MemoryFingerprint {
 public:
  void expect(GuestPhysical address, Bytes bytes);
  void expect(const LinuxKernel& kernel, GuestVirtual address, Bytes bytes);
  // Only these fields of a struct, whose others may change.
  void expect(const LinuxKernel& kernel, GuestVirtual address, Bytes object,
              std::span<const KernelField> fields);
  // Expects what is there now.
  void remember(const PhysicalMemory& memory, Range<GuestPhysical> place);

  bool holds(const PhysicalMemory& memory) const;

 private:
  struct Claim {
    size_t read = 0;  // the index of the read that covers it
    GuestPhysical address;
    size_t size = 0;
  };

  std::vector<Range<GuestPhysical>> reads_;
  std::vector<Claim> claims_;
  ByteBuffer expected_;  // of all claims, one after the other
  bool unreadable_ = false;
};

}  // namespace kvmprof::guest
