#include "kvmprof/symbols/elf/elf_symbols.h"

#include <elf.h>
#include <lzma.h>

#include <utility>

#include <absl/container/flat_hash_set.h>

#include "kvmprof/symbols/elf/debug_placement.h"
#include "kvmprof/symbols/elf/symbol_section.h"

#include "elf/go_functions.h"
#include "elf/plt.h"
#include "elf/unsized_code.h"

namespace kvmprof::symbols {
namespace {

Binding binding_of(const ElfSymbol& symbol) {
  if (symbol.binding() == STB_WEAK) return Binding::Weak;
  return symbol.binding() == STB_GLOBAL ? Binding::Global : Binding::Local;
}

// Assembly code often names its functions with plain labels.
bool is_label(const ElfSymbol& symbol, const ElfSection& section) {
  return symbol.type() == STT_NOTYPE && symbol.visibility() != STV_HIDDEN &&
         symbol.visibility() != STV_INTERNAL &&
         (section.name.find("text") != std::string_view::npos ||
          section.name.find("data") != std::string_view::npos);
}

bool names_a_place(const ElfSymbol& symbol, const ElfSection& section) {
  if ((section.flags & SHF_ALLOC) == 0) return false;
  return symbol.type() == STT_FUNC || symbol.type() == STT_OBJECT ||
         symbol.type() == STT_GNU_IFUNC || is_label(symbol, section);
}

// Labels such as "$x" and "$d" only tell a disassembler where code and data begin.
bool is_mapping_label(uint16_t machine, const ElfSymbol& symbol, std::string_view name) {
  return (machine == EM_ARM || machine == EM_AARCH64 || machine == EM_RISCV) &&
         symbol.type() == STT_NOTYPE && name.starts_with('$');
}

uint64_t start_of(uint16_t machine, const ElfSymbol& symbol) {
  const bool has_thumb_bit = machine == EM_ARM && symbol.type() == STT_FUNC;
  return has_thumb_bit ? symbol.value & ~uint64_t{1} : symbol.value;
}

struct Tables {
  SymbolTableBuilder all;
  // A PLT entry may know its target only by the address of one of these.
  SymbolTableBuilder indirect_functions;
};

// Linkers repeat all of .dynsym in .symtab, but strip can leave a .symtab with only some of it.
bool adds_anything(const SymbolSection& dynsym, const SymbolSection& symtab) {
  if (dynsym.size() == 0) return false;
  absl::flat_hash_set<uint64_t> known(symtab.size());
  for (size_t index = 0; index < symtab.size(); ++index) known.insert(symtab[index].value);
  for (size_t index = 0; index < dynsym.size(); ++index) {
    const ElfSymbol symbol = dynsym[index];
    if (symbol.section != SHN_UNDEF && !known.contains(symbol.value)) return true;
  }
  return false;
}

const ElfSection* section_of(const ElfFile& file, const ElfSymbol& symbol) {
  if (symbol.section == SHN_UNDEF || symbol.section >= SHN_LORESERVE) return nullptr;
  if (!file.has_inferred_sections()) return file.section_at(symbol.section);
  for (const ElfSection& section : file.sections()) {
    const bool is_segment = section.name == ".text" || section.name == ".data";
    if (is_segment && symbol.value - section.address.value < section.size) return &section;
  }
  return nullptr;
}

bool is_code(const ElfSection& section) { return (section.flags & SHF_EXECINSTR) != 0; }

// Each of these sections is one function.
bool is_init_or_fini(const ElfSection& section) {
  return section.name == ".init" || section.name == ".fini";
}

// A table of symbols, and what to add to its addresses.
struct SymbolSource {
  const ElfFile& file;
  const SymbolSection& symbols;
  uint64_t shift = 0;
};

// `strip -x` leaves a .symtab without local names. One of plain assembly may never have had any.
UnsizedCode survey_code(const ElfFile& program, const CodeReader& read_code,
                        const SymbolSource& symtab) {
  bool has_locals = false;
  bool has_sizes = false;
  std::vector<uint64_t> marks;
  for (size_t index = 0; index < symtab.symbols.size(); ++index) {
    const ElfSymbol symbol = symtab.symbols[index];
    const ElfSection* const section = section_of(symtab.file, symbol);
    if (section == nullptr || !is_code(*section) || symbol.type() == STT_SECTION) continue;
    if (!names_a_place(symbol, *section)) {
      marks.push_back(symbol.value + symtab.shift);
      continue;
    }
    has_locals |= symbol.binding() == STB_LOCAL && symbol.visibility() == STV_DEFAULT;
    has_sizes |= symbol.size > 0;
  }
  const bool is_whole = symtab.symbols.size() > 0 && (has_locals || !has_sizes);
  return {program, read_code,
          is_whole ? UnsizedCode::Names::OfAllFunctions : UnsizedCode::Names::OfSomeFunctions,
          std::move(marks)};
}

void add_symbols(const SymbolSource& source, UnsizedCode& unsized, Tables& tables) {
  const auto& [file, symbols, shift] = source;
  const bool relocatable = file.type() == ET_REL;
  const ElfSection* const text = file.section(".text");
  for (size_t index = 0; index < symbols.size(); ++index) {
    const ElfSymbol symbol = symbols[index];
    const ElfSection* const section = section_of(file, symbol);
    if (section == nullptr || (relocatable && section != text)) continue;
    if (!names_a_place(symbol, *section)) continue;
    const std::string_view name = symbols.name_of(symbol);
    if (name.empty() || is_mapping_label(file.machine(), symbol, name)) continue;

    const uint64_t start = start_of(file.machine(), symbol) + shift;
    const AddressRange extent =
        range_of(relocatable ? 0 : section->address.value + shift, section->size);
    if (symbol.size > 0) {
      tables.all.add(start, symbol.size, name, binding_of(symbol));
    } else if (extent.contains(start)) {
      const bool has_neighbours = is_code(*section) && !relocatable && !is_init_or_fini(*section);
      tables.all.add_unsized(start,
                             has_neighbours ? unsized.end_of({start, extent.end}) : extent.end,
                             name, binding_of(symbol));
    }
    if (symbol.type() == STT_GNU_IFUNC) {
      tables.indirect_functions.add(start, 1, name, binding_of(symbol));
    }
  }
}

// The ELF file that is packed into .gnu_debugdata, with the symbols that .dynsym lacks. Null when
// there is none, or it is damaged or too large.
std::shared_ptr<const ElfFile> unpack_mini_debug(const ElfFile& file) {
  // Symbol tables shrink about tenfold, and `xz -9` wants 65 MB to unpack.
  constexpr size_t kMaxImageSize = size_t{256} << 20;
  constexpr uint64_t kMaxDecoderMemory = uint64_t{128} << 20;
  constexpr size_t kStep = size_t{64} << 10;
  const Bytes packed = file.contents(".gnu_debugdata").rest();
  if (packed.empty()) return nullptr;
  // A guest can send any number of files.
  const size_t max_size =
      file.is_excerpt() ? std::min(32 * packed.size(), kMaxImageSize) : kMaxImageSize;
  lzma_stream stream{};
  const CHandle<lzma_stream, lzma_end> owner(&stream);
  lzma_ret status = lzma_stream_decoder(&stream, kMaxDecoderMemory, 0);
  stream.next_in = reinterpret_cast<const uint8_t*>(packed.data());
  stream.avail_in = packed.size();
  ByteBuffer image;
  while (status == LZMA_OK && image.size() < max_size) {
    image.resize(stream.total_out + kStep);
    stream.next_out = reinterpret_cast<uint8_t*>(image.data()) + stream.total_out;
    stream.avail_out = kStep;
    status = lzma_code(&stream, LZMA_FINISH);
  }
  if (status == LZMA_MEM_ERROR) throw std::bad_alloc();
  image.resize(status == LZMA_STREAM_END ? stream.total_out : 0);
  return image.empty() ? nullptr : ElfFile::from_bytes(std::move(image));
}

}  // namespace

SymbolTable read_elf_symbols(const std::shared_ptr<const ElfFile>& file,
                             const std::shared_ptr<const ElfFile>& debug,
                             const CodeReader& read_code) {
  // As in perf, both tables come from one file, even from a debug file, which has no .dynsym.
  const std::optional<uint64_t> shift = debug ? debug_shift(*file, *debug) : std::nullopt;
  const bool debug_serves = shift && SymbolSection(*debug, SHT_SYMTAB).size() > 0;
  const ElfFile& source = debug_serves ? *debug : *file;
  const SymbolSection symtab(source, SHT_SYMTAB);
  const SymbolSection dynsym(source, SHT_DYNSYM);
  const std::vector<PltEntry> plt = read_plt(*file);

  const auto mini = symtab.size() == 0 ? unpack_mini_debug(*file) : nullptr;
  const std::optional<uint64_t> mini_shift = mini ? debug_shift(*file, *mini) : std::nullopt;
  std::optional<SymbolSection> mini_symtab;
  if (mini_shift) mini_symtab.emplace(*mini, SHT_SYMTAB);
  const uint64_t source_shift = debug_serves ? *shift : 0;
  const SymbolSource fullest = mini_symtab ? SymbolSource{*mini, *mini_symtab, *mini_shift}
                                           : SymbolSource{source, symtab, source_shift};
  UnsizedCode unsized = survey_code(*file, read_code, fullest);

  Tables tables;
  tables.all.keep_alive(debug_serves ? debug : file);
  tables.all.keep_alive(mini);
  tables.all.reserve(fullest.symbols.size() + dynsym.size() + plt.size());
  add_symbols(fullest, unsized, tables);
  // In an excerpt, the names of a whole .symtab may be missing.
  if (source.is_excerpt() || adds_anything(dynsym, symtab)) {
    add_symbols({source, dynsym, source_shift}, unsized, tables);
  }
  if (symtab.size() == 0 || source.is_excerpt()) add_go_functions(*file, tables.all);
  add_plt_symbols(plt, std::move(tables.indirect_functions).build(), tables.all);
  return std::move(tables.all).build();
}

}  // namespace kvmprof::symbols
