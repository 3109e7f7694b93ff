#include "modules/module_reader.h"

#include <elf.h>

#include <algorithm>
#include <cctype>

#include "kvmprof/base/error.h"

namespace kvmprof::guest {
namespace {

// The largest modules, the graphics drivers, take about 20 MiB each.
constexpr uint64_t kAllowance = 256 << 20;
constexpr uint64_t kMaxReadOnlyData = 16 << 20;
constexpr size_t kMaxSymbolName = 511;  // KSYM_NAME_LEN, less the NUL

struct RawSymbol {
  uint32_t name = 0;
  GuestVirtual address;
  char type = 0;  // only where there is no table of types
};

size_t elf_symbol_size(size_t word_size) {
  return word_size == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
}

std::vector<RawSymbol> parse_symbols(ByteReader table, size_t word_size) {
  std::vector<RawSymbol> symbols;
  while (!table.at_end()) {
    ByteReader symbol = table.take(elf_symbol_size(word_size));
    // In both classes the value is the second word.
    symbols.push_back({symbol.u32(), GuestVirtual(symbol.at(word_size).word(word_size))});
    // Until Linux 4.20, and so in RHEL 8, the letter replaces st_info. In 5.0 and 5.1 it replaces
    // st_size.
    const uint8_t info =
        symbol.at(word_size == 8 ? offsetof(Elf64_Sym, st_info) : offsetof(Elf32_Sym, st_info))
            .u8();
    symbols.back().type = static_cast<char>(info >= '?' ? info : symbol.at(2 * word_size).u8());
  }
  return symbols;
}

char with_case(char letter, bool upper) {
  const auto code = static_cast<unsigned char>(letter);
  return static_cast<char>(upper ? std::toupper(code) : std::tolower(code));
}

}  // namespace

void ModuleReader::spend(uint64_t bytes) {
  if (bytes > kAllowance - spent_) fail("the modules' tables are impossibly large");
  spent_ += bytes;
}

ByteBuffer ModuleReader::read(GuestVirtual address, uint64_t count, uint64_t item_size) {
  // A small read takes as long as one of a page.
  spend(std::max(std::min(count, kAllowance + 1) * item_size, kGuestPageSize));
  ByteBuffer bytes(count * item_size);
  if (!kernel_.read(address, bytes)) fail("its tables are not in the guest's memory");
  return bytes;
}

// The page after the one in which a name ends need not be mapped.
std::string ModuleReader::read_name(GuestVirtual address) {
  std::string name;
  while (name.size() < kMaxSymbolName && name.find('\0') == std::string::npos) {
    const GuestVirtual next = address + name.size();
    const uint64_t rest_of_page = kGuestPageSize - (next.value % kGuestPageSize);
    name += as_text(read(next, std::min(rest_of_page, kMaxSymbolName - name.size())));
  }
  return name.substr(0, name.find('\0'));
}

std::vector<GuestSymbol> ModuleReader::symbols(Bytes module) {
  const ByteBuffer table =
      read(GuestVirtual(layout_.symbol_table.value_in(module)), layout_.table.size);
  const auto pointer = [&](KernelField field) { return GuestVirtual(field.value_in(table)); };
  const uint64_t count = layout_.table.count.value_in(table);
  if (count == 0) return {};
  const ByteBuffer types =
      layout_.table.types.size > 0 ? read(pointer(layout_.table.types), count) : ByteBuffer();
  spend(count * sizeof(GuestSymbol));
  const std::vector<RawSymbol> raw = parse_symbols(
      ByteReader(read(pointer(layout_.table.symbols), count, elf_symbol_size(kernel_.word_size))),
      kernel_.word_size);

  // Nothing gives the size of the string table, but it ends with the name that starts last.
  const uint32_t last = std::ranges::max(raw, {}, &RawSymbol::name).name;
  std::string strings(as_text(read(pointer(layout_.table.strings), last)));
  strings += read_name(pointer(layout_.table.strings) + last);

  std::vector<GuestSymbol> symbols;
  symbols.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    std::string_view name = std::string_view(strings).substr(raw[i].name, kMaxSymbolName);
    name = name.substr(0, name.find('\0'));
    if (name.empty()) continue;
    spend(name.size());
    symbols.push_back({raw[i].address,
                       with_case(types.empty() ? raw[i].type : as_text(types)[i], false),
                       std::string(name)});
  }
  mark_exported(module, symbols);
  return symbols;
}

// /proc/kallsyms has a capital for what is exported to all modules, and not for GPL-only exports.
void ModuleReader::mark_exported(Bytes module, std::vector<GuestSymbol>& symbols) {
  const auto& entry = layout_.exported;
  const GuestVirtual start(layout_.exports.value_in(module));
  const uint64_t count = layout_.export_count.value_in(module);
  if (count == 0) return;
  const ByteBuffer exports = read(start, count, entry.size);

  const auto address_of = [](const GuestSymbol* symbol) { return symbol->address; };
  std::vector<GuestSymbol*> by_address;
  by_address.reserve(symbols.size());
  for (GuestSymbol& symbol : symbols) by_address.push_back(&symbol);
  std::ranges::sort(by_address, {}, address_of);

  for (size_t offset = 0; offset < exports.size(); offset += entry.size) {
    const auto target = [&](KernelField field) {
      return entry.target(field, start + offset, Bytes(exports).subspan(offset));
    };
    const auto aliases = std::ranges::equal_range(by_address, target(entry.value), {}, address_of);
    spend((aliases.size() + 1) * kMaxSymbolName);
    const bool ambiguous = aliases.size() > 1;
    const std::string name = ambiguous ? read_name(target(entry.name)) : "";
    for (GuestSymbol* symbol : aliases) {
      if (!ambiguous || symbol->name == name) symbol->type = with_case(symbol->type, true);
    }
  }
}

// Notes are loaded with the read-only data, which may also hold firmware with a build id of its
// own, and then there is no telling which is the module's.
ModuleReader::BuildIdNote ModuleReader::build_id_note(Bytes module) {
  const Range<GuestVirtual> region = layout_.read_only.in(module);
  if (region.size() > kMaxReadOnlyData) return {};
  const ByteBuffer data = read(region.start, region.size());

  ByteBuffer header;
  ByteWriter writer(header);
  writer.u32(sizeof ELF_NOTE_GNU);
  writer.u32(BuildId::kMaxSize);  // the kernel links with --build-id=sha1
  writer.u32(NT_GNU_BUILD_ID);
  writer.c_string(ELF_NOTE_GNU);

  const size_t first = as_text(data).find(as_text(header));
  if (first == std::string_view::npos || first != as_text(data).rfind(as_text(header))) return {};
  const size_t offset = first + header.size();
  return {BuildId(ByteReader(data).at(offset).bytes(BuildId::kMaxSize)), region.start + offset};
}

}  // namespace kvmprof::guest
