#pragma once

#include "x86/mmu/page_format.h"

namespace kvmprof::guest {

// Tells whether a vCPU runs a certain kernel. Every address space of a kernel maps its IDT, even
// the user's half of an isolated pair. Those of a nested guest, a boot loader or firmware do not
// lead to that page.
class KernelRecognizer {
 public:
  // `own` are the kernel's page tables.
  bool runs(const PhysicalMemory& memory, const PageTables& own, const VcpuState& vcpu) {
    const PageTables current = PageTables::of(vcpu);
    if (current.format != own.format) return false;
    // A kernel that takes its events by FRED has no IDT, and maps its GDT in the same way.
    const GuestVirtual table(vcpu.idt_base != 0 ? vcpu.idt_base : vcpu.gdt_base);
    if (last_ && last_->own == own && last_->table == table && has_last_entry(memory, own) &&
        has_last_entry(memory, current)) {
      return true;
    }
    const std::optional<Translation> by_own = translate(memory, own, table);
    const std::optional<Translation> seen =
        by_own ? translate(memory, current, table) : std::nullopt;
    if (!seen || seen->address != by_own->address) return false;
    const auto [place, entry] = by_own->entries.front();
    if (by_own->entry_count > 0) last_ = {own, table, place - own.root, entry};
    return true;
  }

 private:
  // The top-level entry by which the kernel mapped the table. Two sets of page tables that both
  // have it share all below it, which so need not be read.
  struct Way {
    PageTables own;
    GuestVirtual table;
    uint64_t offset = 0;
    uint64_t entry = 0;
  };

  bool has_last_entry(const PhysicalMemory& memory, const PageTables& tables) const {
    uint64_t entry = 0;
    const size_t size = PageFormat::of(tables.format).entry_size();
    return memory.read(tables.root + last_->offset, mutable_bytes_of(entry).first(size)) &&
           entry == last_->entry;
  }

  std::optional<Way> last_;
};

}  // namespace kvmprof::guest
