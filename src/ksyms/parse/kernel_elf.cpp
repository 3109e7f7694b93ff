
#include <elf.h>

#include <algorithm>
#include <map>

#include "kvmprof/base/bytes.h"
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

// Where the loader puts the code that stays, by section. It goes by the order of the file.
std::map<uint32_t, uint64_t> lay_out_code(const symbols::ElfFile& module) {
  constexpr uint64_t kLoadedCode = SHF_ALLOC | SHF_EXECINSTR;
  // A kernel that cannot unload modules drops their code for that along with the code for init.
  const bool keeps_exit =
      as_text(module.contents(".modinfo").rest()).find(" mod_unload ") != std::string_view::npos;
  std::map<uint32_t, uint64_t> offsets;
  uint64_t end = 0;
  for (const symbols::ElfSection& section : module.sections()) {
    if ((section.flags & kLoadedCode) != kLoadedCode || section.name.starts_with(".init")) continue;
    if (section.name.starts_with(".exit") && !keeps_exit) break;
    // Elsewhere the loader makes room for stubs, in sections of its own choice.
    if (end > 0 && module.machine() != EM_X86_64 && module.machine() != EM_386) break;
    end = align_up(end, std::max<uint64_t>(section.alignment, 1));
    if (section.size > 0) offsets[section.index] = end;
    end += section.size;
  }
  return offsets;
}

// Adds to the symbols of .text the functions of the sections that follow it.
symbols::SymbolTable with_later_sections(const std::shared_ptr<const symbols::ElfFile>& module,
                                         const std::map<uint32_t, uint64_t>& offsets) {
  const auto text =
      std::make_shared<const symbols::SymbolTable>(symbols::read_elf_symbols(module, nullptr));
  symbols::SymbolTableBuilder builder;
  builder.keep_alive(text);
  builder.keep_alive(module);
  for (const symbols::Symbol& symbol : text->symbols()) {
    if (symbol.is_sized()) {
      builder.add(symbol.start(), symbol.end() - symbol.start(), symbol.name(),
                  symbols::Binding::Global);
    } else {
      builder.add_unsized(symbol.start(), symbol.end(), symbol.name(), symbols::Binding::Global);
    }
  }
  const symbols::SymbolSection entries(*module, SHT_SYMTAB);
  for (size_t index = 0; index < entries.size(); ++index) {
    const symbols::ElfSymbol symbol = entries[index];
    const auto section = offsets.find(symbol.section);
    if (section == offsets.end() || section == offsets.begin()) continue;
    if (symbol.type() != STT_FUNC || symbol.size == 0) continue;
    builder.add(
        section->second + symbol.value, symbol.size, entries.name_of(symbol),
        symbol.binding() == STB_GLOBAL ? symbols::Binding::Global : symbols::Binding::Local);
  }
  return std::move(builder).build();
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
  const std::map<uint32_t, uint64_t> offsets = lay_out_code(*elf);
  if (elf->type() != ET_REL || offsets.empty() ||
      elf->section_at(offsets.begin()->first)->name != ".text") {
    return {};
  }
  auto table = std::make_shared<const symbols::SymbolTable>(with_later_sections(elf, offsets));
  if (table->symbols().empty()) return {};
  return {.table = std::move(table),
          .shift = base,
          .binary = std::make_shared<const symbols::Binary>(elf)};
}

}  // namespace kvmprof::ksyms
