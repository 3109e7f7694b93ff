#include "kvmprof/probe/protocol/probe_shared_memory.h"

namespace kvmprof::probe {

void SharedMemslots::publish(const kvm::KvmMemslots& memslots) {
  ++sequence_;
  is_confidential_ = memslots.is_confidential;
  count_ = memslots.writable.size();
  for (size_t index = 0; const kvm::Memslot& memslot : memslots.writable) {
    auto& [start, end, in_vmm] = slots_.at(index++);
    start = memslot.guest.start.value;
    end = memslot.guest.end.value;
    in_vmm = memslot.vmm.value;
  }
  ++sequence_;
}

std::optional<kvm::KvmMemslots> SharedMemslots::read() const {
  const uint64_t sequence = sequence_;
  kvm::KvmMemslots memslots{.is_confidential = is_confidential_};
  for (const auto& [start, end, in_vmm] :
       std::span(slots_).first(std::min(count_.load(), slots_.size()))) {
    memslots.writable.push_back({{GuestPhysical(start), GuestPhysical(end)}, VmmAddress(in_vmm)});
  }
  if (sequence == 0 || sequence % 2 != 0 || sequence != sequence_) return std::nullopt;
  return memslots;
}

}  // namespace kvmprof::probe
