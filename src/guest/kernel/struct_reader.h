#pragma once

#include <array>
#include <optional>
#include <string>
#include <utility>

#include "kvmprof/guest/kernel/kernel_types.h"

namespace kvmprof::guest {

// Reads a guest kernel's structs member by member, so `memory` should be one that caches. What
// cannot be read gives zeros and is remembered: a walk reads all that it needs, and asks once.
class StructReader {
 public:
  StructReader(const PhysicalMemory& memory, const LinuxKernel& kernel)
      : memory_(memory), kernel_(kernel) {}

  const PhysicalMemory& memory() const { return memory_; }
  size_t word_size() const { return kernel_.word_size; }

  // A member that this kernel lacks has no size, and reads as zero. Of a long one, the start.
  uint64_t value(GuestVirtual object, KernelField field);
  int32_t integer(GuestVirtual object, KernelField field) {
    return static_cast<int32_t>(value(object, field));
  }
  GuestVirtual pointer(GuestVirtual object, KernelField field) {
    return GuestVirtual(value(object, field));
  }
  // An element of the array that `field` is.
  uint64_t word(GuestVirtual object, KernelField field, uint64_t index);
  // Up to the first NUL.
  std::string text(GuestVirtual address, size_t size);
  void read(GuestVirtual address, MutableBytes into);
  std::optional<GuestPhysical> physical_of(GuestVirtual address);

  bool ok() const { return ok_; }
  // Gives ok(), and starts afresh.
  bool take_ok() { return std::exchange(ok_, true); }

 private:
  struct Page {
    uint64_t number = UINT64_MAX;
    GuestPhysical start;
  };

  const PhysicalMemory& memory_;
  const LinuxKernel& kernel_;
  std::array<Page, 16> recent_;
  bool ok_ = true;
};

}  // namespace kvmprof::guest
