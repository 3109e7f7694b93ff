#include "ram/layout/ram_inference.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "kvmprof/base/error.h"
#include "kvmprof/base/ranges.h"
#include "kvmprof/guest/x86/mmu/kernel_ram.h"

#include "ram/layout/ram_blocks.h"
#include "x86/vmm_ram_layouts.h"

namespace kvmprof::kvm {
namespace {

RamLayout without_doubts(RamLayout layout) {
  for (Memslot& memslot : layout.memslots) memslot.doubtful = false;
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
  for (const Memslot& ours : a.memslots) {
    for (const Memslot& theirs : b.memslots) {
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

RamLayout part_used_by(const guest::LinuxKernel& kernel, const VmmProcess& vmm,
                       const RamLayout& layout) {
  const auto seen =
      guest::ram_seen_by(kernel, std::max(kAboveHole, layout.memslots.back().guest.end));
  // An i386 kernel without data symbols does not say, and keeps itself in low memory.
  if (seen.empty() && kernel.word_size == 4) return part_below_any_hole(layout, vmm.stated_ram());
  return confirmed_part(layout, seen);
}

}  // namespace

RamLayout infer_ram(const VmmProcess& vmm, const guest::VcpuState& vcpu) {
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
  return *found;
}

std::vector<RamLayout> layouts_for_linux(const VmmProcess& vmm) {
  constexpr uint64_t kSmallestLinuxGuest = 16 * kMiB;
  return candidate_layouts(vmm.maps(), vmm.stated_ram(), kSmallestLinuxGuest);
}

std::optional<RamLayout> infer_layout(guest::LinuxKernel& kernel, const VmmProcess& vmm,
                                      const RamLayout& opened) {
  const std::optional<VmmAddress> root = opened.to_vmm(kernel.tables.root);
  const std::optional<VmmAddress> clue = opened.to_vmm(kernel.clue.address);
  std::pair<uint64_t, size_t> best_score;
  RamLayout best;
  for (const RamLayout& layout : layouts_for_linux(vmm)) {
    if (layout.to_vmm(kernel.tables.root) != root || !clue || !layout.to_guest(*clue)) continue;
    kernel.memory = vmm.memory(layout);
    RamLayout confirmed = part_used_by(kernel, vmm, layout);
    const bool has_nodes = vmm.stated_ram().blocks.size() > 1;
    const std::pair score(confirmed.size(), has_nodes ? guest::count_nodes_in_place(kernel) : 0);
    if (score <= best_score) continue;
    best_score = score;
    best = std::move(confirmed);
  }
  const std::optional<GuestPhysical> clue_address = clue ? best.to_guest(*clue) : std::nullopt;
  if (!clue_address || !best.to_vmm(kernel.tables.root)) return std::nullopt;
  kernel.clue.address = *clue_address;
  return best;
}

}  // namespace kvmprof::kvm
