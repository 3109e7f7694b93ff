#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "ram/vmm_memory.h"

namespace kvmprof::kvm {

// A guest's RAM whose layout one thread may replace while others read.
class FollowedRam final : public guest::PhysicalMemory {
 public:
  FollowedRam(const VmmProcess& vmm, RamLayout layout) { lay_out(vmm, std::move(layout)); }

  void lay_out(const VmmProcess& vmm, RamLayout layout) {
    std::shared_ptr<const PhysicalMemory> memory = vmm.memory(layout);
    layout_ = std::move(layout);
    knows_of_ksm_ = vmm.knows_of_ksm();
    const std::scoped_lock lock(mutex_);
    memory_.swap(memory);
  }

  // These three are for the thread that lays out.
  const RamLayout& layout() const { return layout_; }
  bool knows_of_ksm() const { return knows_of_ksm_; }
  // Whether a read has failed since the last call.
  bool take_miss() { return has_missed_.exchange(false); }

  bool read_all(std::span<const Piece> pieces) const override {
    if (memory()->read_all(pieces)) return true;
    has_missed_ = true;
    return false;
  }
  guest::PhysicalRanges touched(Range<GuestPhysical> range) const override {
    return memory()->touched(range);
  }
  guest::PhysicalRanges resident(Range<GuestPhysical> range) const override {
    return memory()->resident(range);
  }

 private:
  std::shared_ptr<const PhysicalMemory> memory() const {
    const std::scoped_lock lock(mutex_);
    return memory_;
  }

  RamLayout layout_;
  bool knows_of_ksm_ = false;
  mutable std::mutex mutex_;
  std::shared_ptr<const PhysicalMemory> memory_;
  mutable std::atomic<bool> has_missed_ = false;
};

}  // namespace kvmprof::kvm
