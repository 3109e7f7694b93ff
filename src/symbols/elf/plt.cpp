#include "elf/plt.h"

#include <elf.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "kvmprof/base/text.h"
#include "kvmprof/symbols/elf/symbol_section.h"

namespace kvmprof::symbols {
namespace {

// Many entries may share one long name, and each gets a copy.
constexpr size_t kMaxNamesSize = size_t{64} << 20;

struct PltLayout {
  uint16_t machine;
  uint64_t header_size;
  uint64_t entry_size;
};

constexpr std::array<PltLayout, 4> kLayouts{
    {{EM_AARCH64, 32, 16}, {EM_ARM, 20, 12}, {EM_RISCV, 32, 16}, {EM_S390, 32, 32}}};

// On these machines entries follow the order of their relocations. A PLT of another size than the
// plain layout's has other entries, and stays unnamed.
std::vector<PltEntry> assume_plain_plt(const ElfFile& file, size_t count) {
  std::vector<PltEntry> entries;
  const auto* const layout = std::ranges::find(kLayouts, file.machine(), &PltLayout::machine);
  const ElfSection* const plt = file.section(".plt");
  if (layout == kLayouts.end() || plt == nullptr) return entries;
  if (plt->size != layout->header_size + (count * layout->entry_size)) return entries;
  for (size_t index = 0; index < count; ++index) {
    const uint64_t start = plt->address.value + layout->header_size + (index * layout->entry_size);
    entries.push_back(
        {.code = range_of(start, layout->entry_size), .slot = {}, .relocation_index = index});
  }
  return entries;
}

void set_target(PltEntry& entry, const Relocation& relocation, const SymbolSection& dynsym) {
  if (relocation.symbol == STN_UNDEF) {
    entry.indirect_function = relocation.addend;
  } else {
    entry.target = dynsym.name_of(dynsym[relocation.symbol]);
  }
}

// `entries` are sorted by slot.
void set_targets_by_slot(std::span<PltEntry> entries, const Relocations& relocations,
                         const SymbolSection& dynsym) {
  for (size_t index = 0; index < relocations.size(); ++index) {
    const Relocation relocation = relocations[index];
    const std::optional slot = relocation.slot;
    const auto entry = std::ranges::lower_bound(entries, slot, {}, &PltEntry::slot);
    if (entry != entries.end() && entry->slot == slot) set_target(*entry, relocation, dynsym);
  }
}

}  // namespace

std::vector<PltEntry> read_plt(const ElfFile& file) {
  const Relocations lazy(file, "plt");
  const bool is_x86 = file.machine() == EM_X86_64 || file.machine() == EM_386;
  std::vector<PltEntry> entries =
      is_x86 ? decode_x86_plt(file) : assume_plain_plt(file, lazy.size());
  if (entries.empty()) return entries;

  const SymbolSection dynsym(file, SHT_DYNSYM);
  for (PltEntry& entry : entries) {
    if (!entry.slot) set_target(entry, lazy[entry.relocation_index], dynsym);
  }
  std::ranges::sort(entries, {}, &PltEntry::slot);
  set_targets_by_slot(entries, lazy, dynsym);
  // Dynamic relocations can be many, and only the entries of two sections need them.
  if (file.section(".plt.got") != nullptr || file.section(".iplt") != nullptr) {
    set_targets_by_slot(entries, Relocations(file, "dyn"), dynsym);
  }
  return entries;
}

void add_plt_symbols(std::span<const PltEntry> entries, const SymbolTable& indirect_functions,
                     SymbolTableBuilder& builder) {
  std::string text;
  std::vector<std::pair<AddressRange, size_t>> name_sizes;
  for (const PltEntry& entry : entries) {
    const Symbol* const indirect = indirect_functions.find(entry.indirect_function);
    std::string_view versioned = indirect != nullptr ? indirect->name() : entry.target;
    const std::string_view target = take_until(versioned, '@');
    if (target.empty() || text.size() > kMaxNamesSize) continue;
    const size_t before = text.size();
    text.append(target).append("@plt");
    name_sizes.emplace_back(entry.code, text.size() - before);
  }
  std::string_view names = builder.keep(std::move(text));
  for (const auto& [code, size] : name_sizes) {
    builder.add(code.start, code.size(), names.substr(0, size), Binding::Global);
    names.remove_prefix(size);
  }
}

}  // namespace kvmprof::symbols
