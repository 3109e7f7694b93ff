#include "machines/guest_programs.h"

#include "kvmprof/resolve/store/binary_sections.h"
#include "kvmprof/symbols/jit/jit_map.h"

namespace kvmprof::resolve {

void GuestPrograms::apply(const perfdata::GuestMap& map, std::vector<std::string> roots) {
  const Mapping mapping = copies_.mapping_of(map, std::move(roots));
  if (map.mm == 0) return;  // the number of no mm
  AddressSpace& maps = mms_[map.mm].maps;
  mapping.dso ? maps.map(mapping) : maps.unmap(mapping.range);
}

// Each batch of lines is a Dso of its own, so that an earlier sample keeps the name of its time.
void GuestPrograms::apply(const perfdata::GuestJitNames& names) {
  const auto text = std::make_shared<const std::string>(names.lines);
  uint64_t skipped = 0;
  const std::vector<symbols::Symbol> entries = symbols::parse_jit_map(*text, skipped);
  const auto table =
      std::make_shared<const symbols::SymbolTable>(symbols::table_of_jit_entries(entries, text));
  const Dso* const named =
      catalog_.generated_dso([table] { return Dso::Contents{.symbols = {table}}; });
  const Dso* const nameless = catalog_.generated_dso([] { return Dso::Contents(); });

  UserSpace& mm = mms_[names.mm];
  mm.settle_names();
  AddressSpace& meanwhile = mm.change_generated_code().names;
  if (names.replaces) meanwhile = {};
  AddressSpace& coming = mm.coming_names.emplace(meanwhile);
  mm.doubts_end = names.read_at;
  for (const symbols::Symbol& entry : entries) {
    const AddressRange range{entry.start(), entry.end()};
    const bool is_in_doubt = names.replaces || meanwhile.has_any_in(range);
    meanwhile.map({range, range.start, is_in_doubt ? nameless : named});
    coming.map({range, range.start, named});
  }
}

void GuestPrograms::apply(const perfdata::GuestGeneratedCode& pages) {
  const auto code = std::make_shared<symbols::CopiedFile>();
  code->add_code(FileOffset(pages.address), as_bytes(pages.code));
  const Dso* const dso =
      catalog_.generated_dso([code] { return Dso::Contents{.generated = sections_of(code)}; });
  mms_[pages.mm].change_generated_code().instructions.map(
      {range_of(pages.address, pages.code.size()), pages.address, dso});
}

void GuestPrograms::apply(const perfdata::GuestFileExcerpt& excerpt) {
  // An excerpt is seldom late, and each that is costs a look at all maps.
  constexpr size_t kMaxLateExcerpts = 256;
  const GuestCopies::Successors successors = copies_.add(excerpt);
  if (successors.empty() || ++late_excerpts_ > kMaxLateExcerpts) return;
  for (auto& [number, mm] : mms_) {
    AddressSpace(mm.maps).for_each([&maps = mm.maps, &successors](Mapping mapping) {
      const auto successor = successors.find(mapping.dso);
      if (successor == successors.end()) return;
      mapping.dso = successor->second;
      maps.map(mapping);
    });
  }
}

bool GuestPrograms::show(uint64_t mm, uint64_t time, AddressSpaces& spaces) {
  const auto found = mms_.find(mm);
  if (found == mms_.end()) return false;
  UserSpace& user = found->second;
  if (time >= user.doubts_end) user.settle_names();
  spaces.user = user.maps;
  spaces.generated = user.generated;
  return true;
}

void GuestPrograms::move_to(SymbolStore& store) {
  copies_.forget_unused();
  late_excerpts_ = 0;
  for (const auto& [number, mm] : mms_) {
    store.keep_mapped(mm.maps);
    if (mm.coming_names) store.keep_mapped(*mm.coming_names);
    if (!mm.generated) continue;
    store.keep_mapped(mm.generated->names);
    store.keep_mapped(mm.generated->instructions);
  }
}

GeneratedCode& GuestPrograms::UserSpace::change_generated_code() {
  const auto changed = std::make_shared<GeneratedCode>(generated ? *generated : GeneratedCode());
  generated = changed;
  return *changed;
}

void GuestPrograms::UserSpace::settle_names() {
  if (coming_names) change_generated_code().names = *coming_names;
  coming_names.reset();
}

}  // namespace kvmprof::resolve
