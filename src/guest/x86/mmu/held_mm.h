// The mms in which a held vCPU's stacks lie.
#pragma once

#include <array>
#include <optional>

#include "kvmprof/guest/x86/mmu/paging.h"
#include "kvmprof/unwind/x86/live_stack.h"

#include "memory/held_memory.h"
#include "x86/linux/linux_code.h"

namespace kvmprof::guest {

class HeldMm final : public unwind::LiveMemory {
 public:
  // Which of the mapped pages belong to the mm.
  enum class Pages : uint8_t { All, User, LinuxUser };

  HeldMm(HeldMemory& memory, const PageTables& tables, Pages pages)
      : memory_(memory), tables_(tables), pages_(pages) {}

  std::optional<uint64_t> read(uint64_t address, size_t size) override;
  bool is_cut_off(uint64_t /*address*/) const override { return memory_.is_exhausted(); }
  bool is_code(uint64_t address) override { return page_at(address).executable; }
  // Appends up to `size` bytes, as far as their pages are in RAM.
  void copy(uint64_t address, size_t size, ByteBuffer& out);

 private:
  struct Page {
    uint64_t number = UINT64_MAX;
    std::optional<GuestPhysical> start;
    bool executable = false;
  };

  Page& page_at(uint64_t address);
  // Within one page. Empty when that is not in RAM.
  Bytes view(uint64_t address, size_t size);

  HeldMemory& memory_;
  PageTables tables_;
  Pages pages_;
  std::array<Page, 16> recent_;
};

// Goes through the kernel's own page tables: with isolation, those of the vCPU may lack the kernel.
class HeldKernelMm final : public unwind::LinuxMemory {
 public:
  HeldKernelMm(HeldMemory& memory, const LinuxCode& code)
      : code_(code), mm_(memory, code.kernel().tables, HeldMm::Pages::All) {}

  std::optional<uint64_t> read(uint64_t address, size_t size) override;
  bool is_code(uint64_t address) override;
  const unwind::OrcTable* orc_table_at(uint64_t address) const override;
  std::optional<uint64_t> function_start(uint64_t address) const override;

 private:
  const LinuxCode& code_;
  HeldMm mm_;
};

}  // namespace kvmprof::guest
