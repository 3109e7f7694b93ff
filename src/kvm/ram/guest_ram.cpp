#include "kvmprof/kvm/ram/guest_ram.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "kvmprof/base/ranges.h"
#include "kvmprof/guest/x86/mmu/paging.h"

#include "ram/ram_blocks.h"
#include "ram/vmm_memory.h"
#include "x86/vmm_ram_layouts.h"

namespace kvmprof::kvm {
namespace {

RamLayout without_doubts(RamLayout layout) {
  for (RamLayout::Memslot& memslot : layout.memslots) memslot.doubtful = false;
  return layout;
}

// Memory that the guest never wrote holds no code.
bool has_code_at(const guest::PhysicalMemory& memory, GuestPhysical address) {
  uint16_t code = 0;
  return memory.read(address, mutable_bytes_of(code)) && code != 0;
}

std::optional<RamLayout> confirmed_by(const guest::VcpuState& vcpu, const VmmProcess& vmm,
                                      const RamLayout& layout) {
  const auto memory = vmm.memory(without_doubts(layout));
  const auto code = guest::translate(*memory, guest::PageTables::of(vcpu), GuestVirtual(vcpu.ip));
  if (!code || !has_code_at(*memory, code->address)) return std::nullopt;
  // The guest cannot have put a page table into the VMM's own memory.
  const bool doubt_is_settled =
      std::ranges::any_of(std::span(code->entries).first(code->entry_count),
                          [&](const guest::Translation::Entry& entry) {
                            return layout.memslot_at(entry.address)->doubtful;
                          });
  return doubt_is_settled ? without_doubts(layout) : layout;
}

// The part of `a` that lies at the same place in `b`.
RamLayout common_part(const RamLayout& a, const RamLayout& b) {
  std::vector<Range<GuestPhysical>> same;
  for (const RamLayout::Memslot& ours : a.memslots) {
    for (const RamLayout::Memslot& theirs : b.memslots) {
      if (ours.vmm - ours.guest.start.value == theirs.vmm - theirs.guest.start.value) {
        extend_ranges(same, intersection(ours.guest, theirs.guest));
      }
    }
  }
  return a.within(same);
}

std::optional<RamLayout> ram_from_zero(const guest::VcpuState& vcpu, const VmmProcess& vmm,
                                       bool paged) {
  std::vector<RamLayout> candidates =
      candidate_layouts(vmm.maps(), vmm.stated_ram(), guest::kGuestPageSize);
  std::ranges::stable_sort(candidates, std::greater(), &RamLayout::size);
  std::optional<RamLayout> found;
  // Without paging there is next to nothing to confirm, so the guest gets no choice of block.
  uint64_t smallest = paged || candidates.empty() ? 0 : candidates.front().size();
  for (const RamLayout& candidate : candidates) {
    if (candidate.size() < smallest) break;
    const auto layout = confirmed_by(vcpu, vmm, candidate);
    if (!layout) continue;
    // One address seldom tells where the hole starts. What is in dispute is left out.
    found = found ? common_part(*found, *layout) : *layout;
    smallest = candidate.size();
  }
  return found;
}

}  // namespace

std::shared_ptr<const guest::PhysicalMemory> find_guest_ram(int pid, const guest::VcpuState& vcpu) {
  const VmmProcess vmm(pid);
  const guest::PageTables tables = guest::PageTables::of(vcpu);
  const bool paged = tables.format != guest::PageTables::Format::Off;
  std::optional<RamLayout> found = ram_from_zero(vcpu, vmm, paged);
  if (!found) {
    const VmmAddress inside(paged ? tables.root.value : vcpu.ip);
    found = confirmed_by(vcpu, vmm, RamLayout::identity({image_around(vmm.maps(), inside)}));
  }
  if (!found) {
    fail(
        "found no RAM in the VMM in which the vCPU's page tables lead to its code; the guest may "
        "be nested or encrypted, or the VMM may lay out RAM in an unknown way");
  }
  return vmm.memory(*found);
}

}  // namespace kvmprof::kvm
