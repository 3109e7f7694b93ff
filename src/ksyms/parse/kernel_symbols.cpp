#include "parse/kernel_symbols.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>

namespace kvmprof::ksyms {
namespace {

// A module begins with its code, on a page of its own.
bool may_begin_at(const ModuleSymbols& module, AddressRange range) {
  if (module.code.start % kKernelPageSize == 0) return module.code.start == range.start;
  return range.contains(module.code.start);
}

}  // namespace

uint64_t* SectionBounds::named(std::string_view name) {
  if (name == "_text") return &text;
  if (name == "_stext") return &stext;
  if (name == "_etext") return &etext;
  if (name == "_edata") return &edata;
  if (name == "_sinittext") return &sinittext;
  if (name == "_einittext") return &einittext;
  return nullptr;
}

uint64_t SectionBounds::address_of(std::string_view name) const {
  SectionBounds copy = *this;
  const uint64_t* const bound = copy.named(name);
  return bound != nullptr ? *bound : 0;
}

bool KernelSymbols::add_module_list(const std::vector<KernelModule>& listed) {
  absl::flat_hash_map<std::string, size_t> indexes;
  for (size_t index = 0; index < modules.size(); ++index) indexes[modules[index].name] = index;

  std::vector<ModuleSymbols> merged = modules;
  size_t agreeing = 0;
  size_t differing = 0;
  for (const KernelModule& entry : listed) {
    const auto [index, added] = indexes.try_emplace(entry.name, merged.size());
    if (added) merged.emplace_back().name = entry.name;
    ModuleSymbols& module = merged[index->second];
    if (module.table && !may_begin_at(module, entry.range)) {
      ++differing;
      continue;
    }
    if (module.table) ++agreeing;
    module.range = entry.range;
    module.build_id = entry.build_id;
  }
  // One module may have been loaded anew between the two copies.
  if (!modules.empty() && !listed.empty() && agreeing <= differing) return false;
  modules = std::move(merged);
  return true;
}

bool KernelSymbols::is_same_kernel(const KernelSymbols& other) const {
  if (!build_id.empty() && !other.build_id.empty()) return build_id == other.build_id;
  return text.size() == other.text.size() &&
         lie_alike({table, other.text.start - text.start}, {other.table});
}

bool lie_alike(const symbols::PlacedSymbols& one, const symbols::PlacedSymbols& other) {
  // Files differ in the labels that they list, so look for those of the shorter in the longer.
  const bool shorter = one.table->symbols().size() <= other.table->symbols().size();
  const symbols::PlacedSymbols& few = shorter ? one : other;
  const symbols::PlacedSymbols& many = shorter ? other : one;
  const auto is_missing = [&](const symbols::Symbol& symbol) {
    const uint64_t address = symbol.start() + few.shift - many.shift;
    const symbols::Symbol* const found = many.table->find(address);
    return found == nullptr || found->start() != address;
  };
  const auto missing = static_cast<size_t>(std::ranges::count_if(few.table->symbols(), is_missing));
  return missing <= few.table->symbols().size() / 1000;
}

}  // namespace kvmprof::ksyms
