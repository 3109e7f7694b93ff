#include "kvmprof/symbols/find/binary.h"

#include <utility>

#include "kvmprof/base/lazy.h"
#include "kvmprof/base/os/shortage.h"
#include "kvmprof/symbols/elf/debug_placement.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/elf_symbols.h"
#include "kvmprof/symbols/find/copied_file.h"
#include "kvmprof/symbols/find/file_search.h"
#include "kvmprof/symbols/symbols_counters.h"

#include "dwarf/debug_info.h"

namespace kvmprof::symbols {

struct Binary::Parts {
  ElfPointer find_debug_file() const {
    return search && file->has_code() ? search->find_debug_file(*file) : nullptr;
  }

  SymbolTable read_symbols() const {
    return read_elf_symbols(
        file, has_symtab(*file) ? nullptr : debug.get(),
        [this](ElfAddress address, MutableBytes into) { return read_code(address, into); });
  }

  size_t read_code(ElfAddress address, MutableBytes into) const;

  std::unique_ptr<DebugInfo> read_dwarf() const {
    const ElfPointer& source = has_dwarf(*file) ? file : debug.get();
    if (!source || !has_dwarf(*source)) return nullptr;
    const ElfPointer shared = search ? search->find_shared_dwarf(*source) : nullptr;
    const ShortageWatch watch;
    auto info = std::make_unique<DebugInfo>(*source, shared.get(), search ? &*search : nullptr,
                                            debug_shift(*file, *source).value_or(0));
    if (info->is_readable()) return info;
    if (search) search->diagnostics().count(kUnreadableDwarf, printable(search->path()));
    return nullptr;
  }

  std::span<const std::string> guest_roots() const {
    return search ? search->guest_roots() : std::span<const std::string>();
  }

  // The program itself, or its debug file when nothing else was found.
  ElfPointer file;
  std::optional<FileSearch> search;
  Lazy<ElfPointer> debug{[this] { return find_debug_file(); }};
  Lazy<SymbolTable> symbols{[this] { return read_symbols(); }};
  Lazy<std::unique_ptr<DebugInfo>> dwarf{[this] { return read_dwarf(); }};
};

std::unique_ptr<Binary> Binary::find(const std::string& path, const BuildId& build_id,
                                     const SearchPaths& paths, Diagnostics& diagnostics) {
  return find(FileSearch(path, build_id, paths, diagnostics));
}

std::unique_ptr<Binary> Binary::find(const GuestFile& mapped, const SearchPaths& paths,
                                     Diagnostics& diagnostics) {
  return find(FileSearch(mapped, paths, diagnostics));
}

std::unique_ptr<Binary> Binary::find(FileSearch search) {
  ElfPointer file = search.find_main_file();
  if (!file) return nullptr;
  auto binary = std::make_unique<Binary>(std::move(file));
  binary->parts_->search.emplace(std::move(search));
  return binary;
}

Binary::Binary(std::shared_ptr<const ElfFile> file) : parts_(std::make_unique<Parts>()) {
  parts_->file = std::move(file);
}

Binary::~Binary() = default;

const ElfFile* Binary::program() const {
  return parts_->file->has_code() ? parts_->file.get() : nullptr;
}

const ElfFile* Binary::debug_file() const {
  return program() != nullptr ? parts_->debug.get().get() : parts_->file.get();
}

bool Binary::is_excerpt() const { return parts_->file->is_excerpt(); }

bool Binary::has_all_symbols() const {
  return has_symtab(*parts_->file) || (debug_file() != nullptr && has_symtab(*debug_file()));
}

std::span<const std::string> Binary::guest_roots() const { return parts_->guest_roots(); }

std::optional<ElfAddress> Binary::address_of(FileOffset offset) const {
  return parts_->file->address_of(offset);
}

size_t Binary::Parts::read_code(ElfAddress address, MutableBytes into) const {
  for (const ElfSegment& segment : file->segments()) {
    const uint64_t distance = address - segment.address;
    if (!segment.executable || distance >= segment.file_size || !file->has_code()) continue;
    into = into.first(std::min(into.size(), segment.file_size - distance));
    const FileOffset offset = segment.offset + distance;
    return file->is_excerpt() && search ? search->copy()->read_code(offset, into)
                                        : file->read(offset, into);
  }
  return 0;
}

size_t Binary::read_code(ElfAddress address, MutableBytes into) const {
  return parts_->read_code(address, into);
}

const SymbolTable& Binary::symbols() const { return parts_->symbols.get(); }

std::vector<InlinedCall> Binary::inlined_calls(ElfAddress address, CallSites call_sites) const {
  const auto& dwarf = parts_->dwarf.get();
  return dwarf ? dwarf->inlined_calls(address, call_sites) : std::vector<InlinedCall>();
}

void Binary::index_inlined_calls(ElfAddress address) const {
  if (const auto& dwarf = parts_->dwarf.get()) dwarf->index_inlined_calls(address);
}

SourceLine Binary::source_line(ElfAddress address) const {
  const auto& dwarf = parts_->dwarf.get();
  return dwarf ? dwarf->source_line(address) : SourceLine();
}

}  // namespace kvmprof::symbols
