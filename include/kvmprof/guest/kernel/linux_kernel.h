#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/build_id.h"
#include "kvmprof/guest/kernel/packed_symbols.h"
#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::guest {

// Appends lines as /proc/kallsyms has them. A name that could break a line is escaped.
void append_kallsyms(std::span<const GuestSymbol> symbols, size_t word_size,
                     std::string_view module, bool only_text, std::string& out);
// Such lines for a kernel's text, with 64-bit addresses to which `shift` was added.
std::string list_moved_text(const PackedSymbols& symbols, uint64_t shift);

// Something in RAM that may belong to a Linux kernel: of this boot, of an earlier one, of a nested
// guest, or a forgery.
struct KernelClue {
  enum class Kind : uint8_t { Vmcoreinfo, TokenTable };

  Kind kind = Kind::Vmcoreinfo;
  GuestPhysical address;
  // Page tables that map the clue, where a trampoline gave them.
  std::optional<PageTables> tables;
};

// Each shows `visit` a bounded number of clues, the cheapest to find first, until it returns false.
// The first reads little more than the kernel's symbols.
// The second may read all that is resident, and swaps nothing in.
using ClueVisitor = std::function<bool(const KernelClue&)>;
void follow_trampolines(const PhysicalMemory& memory, const ClueVisitor& visit);
void search_for_kernels(const PhysicalMemory& memory, const ClueVisitor& visit);

class TypeIndex;

// A kernel as it was when it was found, confirmed by its own page tables. Immutable.
struct LinuxKernel {
  // Throws Error, saying what did not hold.
  static std::shared_ptr<const LinuxKernel> open(std::shared_ptr<const PhysicalMemory> memory,
                                                 const KernelClue& clue);

  std::optional<GuestVirtual> address_of(std::string_view symbol) const {
    return symbols.address_of(symbol);
  }
  bool read(GuestVirtual address, MutableBytes into) const {
    return read_virtual(*memory, tables, address, into);
  }
  // A pointer or a long.
  std::optional<uint64_t> read_word(GuestVirtual address) const;

  std::shared_ptr<const PhysicalMemory> memory;
  KernelClue clue;
  PageTables tables;  // the kernel's own, which map it whatever process runs
  size_t word_size = 8;
  std::string release;
  BuildId build_id;
  Range<GuestVirtual> text;  // _text to _etext
  PackedSymbols symbols;     // in the order of /proc/kallsyms
  // For the large tables that are read from this kernel later, and kept.
  Deduplicator deduplicate = std::identity();
  // While one KernelTypes of this kernel lives, the next share its work. For one thread.
  mutable std::weak_ptr<const TypeIndex> types_in_use;
};

}  // namespace kvmprof::guest
