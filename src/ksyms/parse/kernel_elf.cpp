
#include <elf.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text_buffer.h"
#include "kvmprof/symbols/elf/elf_symbols.h"
#include "kvmprof/symbols/elf/symbol_section.h"
#include "kvmprof/symbols/find/binary.h"

#include "parse/kallsyms_line.h"
#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {
namespace {

// The kernel's own limit is 512; symbols may share one long name, so the whole needs a bound too.
constexpr size_t kMaxNameSize = 1024;
constexpr size_t kMaxListingSize = size_t{256} << 20;

// The letter that nm would print, as far as it matters here.
char type_letter(const symbols::ElfSymbol& symbol, const symbols::ElfSection* section) {
  if (section == nullptr || (section->flags & SHF_EXECINSTR) == 0) return 'r';
  return symbol.binding() == STB_WEAK ? 'W' : 'T';
}

// The kernel makes its kallsyms from this table too, so both give the same names.
std::string as_kallsyms(const symbols::ElfFile& elf, const symbols::SymbolSection& symbols) {
  TextBuffer text;
  for (size_t index = 0; index < symbols.size() && text.size() < kMaxListingSize; ++index) {
    const symbols::ElfSymbol symbol = symbols[index];
    const std::string_view name = symbols.name_of(symbol).substr(0, kMaxNameSize);
    if (symbol.section == SHN_UNDEF || symbol.type() > STT_FUNC || name.empty() ||
        name.starts_with(".L")) {
      continue;
    }
    const char type = type_letter(symbol, elf.section_at(symbol.section));
    append_kallsyms_line({.address = symbol.value, .type = type, .name = name, .module = {}}, text);
  }
  return std::string(text.text());
}

}  // namespace

KernelSymbols read_vmlinux(const std::shared_ptr<const symbols::ElfFile>& elf, std::string origin) {
  if (elf->type() == ET_REL) fail("{} is a module or an object file, not a vmlinux", origin);
  const symbols::SymbolSection symbols(*elf, SHT_SYMTAB);
  if (symbols.size() == 0) {
    fail(
        "{} has no symbol table; give the kernel's /proc/kallsyms, its System.map, or the vmlinux "
        "of its debug package",
        origin);
  }
  KernelSymbols kernel = parse_kallsyms(as_kallsyms(*elf, symbols), std::move(origin));
  kernel.build_id = elf->build_id();
  kernel.binary = std::make_shared<const symbols::Binary>(elf);
  return kernel;
}

symbols::PlacedSymbols read_module_object(const std::shared_ptr<const symbols::ElfFile>& elf,
                                          uint64_t base) {
  // The loader lays out the sections of code in the order of the file, those for init apart.
  const auto first = std::ranges::find_if(elf->sections(), [](const symbols::ElfSection& section) {
    return (section.flags & SHF_EXECINSTR) != 0 && section.size > 0 &&
           !section.name.starts_with(".init");
  });
  if (elf->type() != ET_REL || first == elf->sections().end() || first->name != ".text") return {};
  auto table =
      std::make_shared<const symbols::SymbolTable>(symbols::read_elf_symbols(elf, nullptr));
  if (table->symbols().empty()) return {};
  return {.table = std::move(table),
          .shift = base,
          .binary = std::make_shared<const symbols::Binary>(elf)};
}

}  // namespace kvmprof::ksyms
