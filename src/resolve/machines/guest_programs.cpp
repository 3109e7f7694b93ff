#include "machines/guest_programs.h"

#include "kvmprof/resolve/store/binary_sections.h"
#include "kvmprof/symbols/elf/jit_map.h"

namespace kvmprof::resolve {

void GuestPrograms::apply(const perfdata::GuestMap& map, std::vector<std::string> roots) {
  const Mapping mapping =
      catalog_.guest_mapping(map, std::move(roots), map.file != 0 ? copy_of(map.file) : nullptr);
  if (map.mm == 0) return;  // the number of no mm
  AddressSpace& maps = mms_[map.mm].maps;
  mapping.dso ? maps.map(mapping) : maps.unmap(mapping.range);
}

// Each batch of lines is a Dso of its own, so that an earlier sample keeps the name of its time.
void GuestPrograms::apply(const perfdata::GuestJitNames& names) {
  uint64_t skipped = 0;
  const auto table =
      std::make_shared<const symbols::SymbolTable>(symbols::parse_jit_map(names.lines, skipped));
  const Dso* const dso =
      catalog_.generated_dso([table] { return Dso::Contents{.symbols = {table}}; });
  AddressSpace& named = change_generated_code(names.mm).names;
  if (names.replaces) named = {};
  for (const symbols::Symbol& symbol : table->symbols()) {
    named.map({{symbol.start(), symbol.end()}, symbol.start(), dso});
  }
}

void GuestPrograms::apply(const perfdata::GuestGeneratedCode& pages) {
  const auto code = std::make_shared<symbols::CopiedFile>();
  code->add_code(FileOffset(pages.address), as_bytes(pages.code));
  const Dso* const dso =
      catalog_.generated_dso([code] { return Dso::Contents{.generated = sections_of(code)}; });
  change_generated_code(pages.mm).instructions.map(
      {range_of(pages.address, pages.code.size()), pages.address, dso});
}

void GuestPrograms::commit_copies() {
  for (const perfdata::GuestFileExcerpt& excerpt : std::exchange(staged_excerpts_, {})) {
    copy_of(excerpt.file)->set_excerpt(as_bytes(excerpt.image));
  }
  for (const perfdata::GuestFileCode& pages : std::exchange(staged_code_, {})) {
    copy_of(pages.file)->add_code(FileOffset(pages.offset), as_bytes(pages.code));
  }
}

const GuestPrograms::UserSpace* GuestPrograms::find(uint64_t mm) const {
  const auto found = mms_.find(mm);
  return found == mms_.end() ? nullptr : &found->second;
}

void GuestPrograms::keep_dsos_in(SymbolStore& store) const {
  for (const auto& [number, mm] : mms_) {
    store.keep_mapped(mm.maps);
    if (!mm.generated) continue;
    store.keep_mapped(mm.generated->names);
    store.keep_mapped(mm.generated->instructions);
  }
}

const std::shared_ptr<symbols::CopiedFile>& GuestPrograms::copy_of(uint64_t file) {
  std::shared_ptr<symbols::CopiedFile>& copy = copies_[file];
  if (!copy) copy = std::make_shared<symbols::CopiedFile>();
  return copy;
}

GeneratedCode& GuestPrograms::change_generated_code(uint64_t mm) {
  std::shared_ptr<const GeneratedCode>& current = mms_[mm].generated;
  const auto changed = std::make_shared<GeneratedCode>(current ? *current : GeneratedCode());
  current = changed;
  return *changed;
}

}  // namespace kvmprof::resolve
