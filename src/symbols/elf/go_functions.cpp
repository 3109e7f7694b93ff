#include "elf/go_functions.h"

#include <elf.h>

#include <optional>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/symbols/elf/symbol_section.h"

namespace kvmprof::symbols {
namespace {

constexpr uint32_t kMagicOfGo118 = 0xffff'fff0;
constexpr uint32_t kMagicOfGo120 = 0xffff'fff1;
constexpr size_t kGoEntrySize = 8;

struct GoTable {
  uint64_t count = 0;
  uint64_t text_start = 0;
  std::string_view names;
  // For each function its distance from `text_start`, and where in here its description is. The
  // distance of the last one's end follows.
  ByteReader functions;
  // Where the table and its names lie in memory.
  uint64_t address = 0;
  uint64_t names_address = 0;
};

std::optional<GoTable> open_go_table(const ByteReader& section, uint64_t address,
                                     size_t word_size) {
  ByteReader header = section;
  const uint32_t magic = header.u32();
  header.skip(3);
  if ((magic != kMagicOfGo118 && magic != kMagicOfGo120) || header.u8() != word_size) return {};
  const auto word = [&](size_t index) {
    return header.at(8 + (index * word_size)).word(word_size);
  };
  const AddressRange names{word(3), word(4)};
  return GoTable{.count = word(0),
                 .text_start = word(2),
                 .names = as_text(section.at(names.start).bytes(names.size())),
                 .functions = ByteReader(section.at(word(7)).rest(), section.order()),
                 .address = address,
                 .names_address = address + names.start};
}

// A C linker may merge the table into another section, and a file may have lost its headers.
bool may_hide_go_table(const ElfFile& file, const ElfSection& section) {
  if (file.has_inferred_sections()) return section.name == ".text" || section.name == ".data";
  return (section.name == ".data.rel.ro" || section.name == ".rodata") &&
         (file.section(".go.buildinfo") != nullptr || file.section(".note.go.buildid") != nullptr);
}

// The number that marks the table also occurs in the code that checks it.
std::optional<GoTable> search_go_table(const ByteReader& bytes, uint64_t address,
                                       size_t word_size) {
  const uint64_t header_size = 8 + (8 * word_size);
  for (uint64_t at = align_up(address, word_size) - address; at < bytes.remaining();
       at += word_size) {
    const ByteReader rest(bytes.at(at).rest(), bytes.order());
    const std::optional<GoTable> table = open_go_table(rest, address + at, word_size);
    if (table && rest.at(4).u16() == 0 && table->count > 0 && !table->names.empty() &&
        table->names_address - table->address - header_size < header_size) {
      return table;
    }
  }
  return std::nullopt;
}

// The table points into `bytes`.
std::optional<GoTable> find_go_table(const ElfFile& file, ByteBuffer& bytes) {
  for (const std::string_view name : {".gopclntab", ".data.rel.ro.gopclntab"}) {
    if (const ElfSection* const section = file.section(name)) {
      bytes = file.copy_of(*section);
      return open_go_table(ByteReader(bytes, file.order()), section->address.value,
                           file.word_size());
    }
  }
  constexpr int kMaxSectionsSearched = 8;
  for (int searched = 0; const ElfSection& section : file.sections()) {
    if (!may_hide_go_table(file, section) || ++searched > kMaxSectionsSearched) continue;
    bytes = file.copy_of(section);
    const ByteReader contents(bytes, file.order());
    if (auto table = search_go_table(contents, section.address.value, file.word_size())) {
      return table;
    }
  }
  return std::nullopt;
}

// The runtime's `moduledata` begins with the addresses of the table and of its names, and its 23rd
// word is that of the code. lld leaves such words to relocations.
std::optional<uint64_t> find_text_in_go_module(const ElfFile& file, const GoTable& table) {
  constexpr size_t kTextWord = 22;
  constexpr int kMaxSectionsSearched = 8;
  const size_t word = file.word_size();
  absl::flat_hash_map<uint64_t, uint64_t> addends;
  const Relocations relocations(file, "dyn");
  for (size_t index = 0; index < relocations.size(); ++index) {
    const Relocation relocation = relocations[index];
    if (relocation.symbol == STN_UNDEF) addends[relocation.slot] = relocation.addend;
  }
  for (int searched = 0; const ElfSection& section : file.sections()) {
    if (section.name != ".noptrdata" && section.name != ".go.module" && section.name != ".data") {
      continue;
    }
    if (++searched > kMaxSectionsSearched) break;
    const ByteBuffer bytes = file.copy_of(section);
    const auto word_at = [&](uint64_t position) {
      const uint64_t written = ByteReader(bytes, file.order()).at(position).word(word);
      const auto addend =
          written == 0 ? addends.find(section.address.value + position) : addends.end();
      return addend != addends.end() ? addend->second : written;
    };
    for (uint64_t at = align_up(section.address.value, word) - section.address.value;
         at < bytes.size(); at += word) {
      if (word_at(at) != table.address || word_at(at + word) != table.names_address) continue;
      // The first function's address comes two words earlier, and confirms the layout.
      const uint64_t text = word_at(at + (kTextWord * word));
      if (text + table.functions.at(0).u32() == word_at(at + ((kTextWord - 2) * word))) return text;
    }
  }
  return std::nullopt;
}

// A linker may leave the header's address to a relocation, and newer ones no longer fill it in.
// Go's code starts with .text only if no code of another language shares that.
std::optional<uint64_t> find_go_text(const ElfFile& file, const GoTable& table,
                                     const ElfSection& text) {
  constexpr uint64_t kFunctionAlignment = 16;
  if (table.text_start != 0) return table.text_start;
  ByteReader last = table.functions;
  last.array(table.count, kGoEntrySize);
  const uint32_t size = last.u32();
  if (last.ok() && size <= text.size && text.size - size < kFunctionAlignment) {
    return text.address.value;
  }
  return find_text_in_go_module(file, table);
}

// A hole may begin or end inside a number. Code is aligned, and far smaller than 4 GiB.
bool is_whole_distance(uint32_t distance) {
  return distance % 256 != 0xff && distance >> 24 != 0xff;
}

// Up to the name's end or to a hole, with that byte.
std::string_view scan_go_name(std::string_view names, uint32_t offset) {
  if (offset >= names.size() ||
      (offset > 0 && names[offset - 1] != '\0' && names[offset - 1] != '\xff'))
    return {};
  names.remove_prefix(offset);
  const auto* const last =
      std::ranges::find_if(names, [](char c) { return c == '\0' || c == '\xff'; });
  return names.substr(0, static_cast<size_t>(last - names.begin()) + 1);
}

}  // namespace

void add_go_functions(const ElfFile& file, SymbolTableBuilder& symbols) {
  const ElfSection* const text = file.section(".text");
  if (text == nullptr) return;
  ByteBuffer bytes;
  const std::optional<GoTable> table = find_go_table(file, bytes);
  const std::optional<uint64_t> base = table ? find_go_text(file, *table, *text) : std::nullopt;
  const AddressRange code = range_of(text->address.value, text->size);
  if (!table || !base || !code.contains(*base)) return;

  const std::string_view names = symbols.keep(std::string(table->names));
  // Few functions share a name, so only a forged table has this much to scan.
  uint64_t patience = 4 * names.size();
  uint32_t covered = 0;
  ByteReader entries = table->functions;
  for (uint64_t index = 0; index < table->count && entries.ok(); ++index) {
    const uint32_t start = entries.u32();
    ByteReader description = table->functions.at(entries.u32());
    const uint32_t end = ByteReader(entries).u32();
    if (!is_whole_distance(start) || !is_whole_distance(end) || start < covered || end <= start ||
        end > code.end - *base || description.u32() != start) {
      continue;
    }
    const uint32_t name_offset = description.u32();
    const std::string_view name = description.ok() ? scan_go_name(names, name_offset) : "";
    if (name.size() > patience) return;
    patience -= name.size();
    if (name.size() < 2 || name.back() != '\0') continue;
    // A size includes the padding. A signal handler returns to the start of the function after this
    // one, which would look like the end of a call here.
    const bool precedes_sigreturn = name.starts_with("runtime.cgoSigtramp") && end - start > 1;
    symbols.add(*base + start, end - start - (precedes_sigreturn ? 1 : 0),
                name.substr(0, name.size() - 1), Binding::Weak);
    covered = end;
  }
}

}  // namespace kvmprof::symbols
