#include "elf/go_functions.h"

#include <optional>
#include <string>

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
};

std::optional<GoTable> open_go_table(const ByteReader& section, size_t word_size) {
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
                 .functions = ByteReader(section.at(word(7)).rest(), section.order())};
}

// A linker may leave the header's address to a relocation, and newer ones no longer fill it in.
// Go's code then starts with .text only if no code of another language shares that.
std::optional<uint64_t> find_go_text(const GoTable& table, const ElfSection& text) {
  constexpr uint64_t kFunctionAlignment = 16;
  if (table.text_start != 0) return table.text_start;
  ByteReader last = table.functions;
  last.array(table.count, kGoEntrySize);
  const uint32_t size = last.u32();
  if (!last.ok() || size > text.size || text.size - size >= kFunctionAlignment) return {};
  return text.address.value;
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
  const ElfSection* section = file.section(".gopclntab");
  if (section == nullptr) section = file.section(".data.rel.ro.gopclntab");
  const ElfSection* const text = file.section(".text");
  if (section == nullptr || text == nullptr) return;
  const ByteBuffer bytes = file.copy_of(*section);
  const std::optional<GoTable> table =
      open_go_table(ByteReader(bytes, file.order()), file.word_size());
  const std::optional<uint64_t> base = table ? find_go_text(*table, *text) : std::nullopt;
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
