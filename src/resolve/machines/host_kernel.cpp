#include "machines/host_kernel.h"

#include <algorithm>

#include "kvmprof/base/text.h"

namespace kvmprof::resolve {

void learn_from_map(const perfdata::MmapRecord& map, ksyms::KernelFacts& facts) {
  const AddressRange range = range_of(map.start, map.size);
  if (perfdata::is_kernel_image(map.path)) {
    // The name ends in the symbol whose address stands in place of the file offset.
    std::string_view symbol = map.path;
    take_until(symbol, ']');
    facts.text = range;
    facts.reference_symbol = symbol;
    facts.reference_address = map.file_offset;
    facts.build_id = map.build_id;
  } else if (std::string name = perfdata::module_name(map.path); !name.empty()) {
    facts.modules.push_back({.name = std::move(name),
                             .range = range,
                             .build_id = map.build_id,
                             .path = std::string(map.path.starts_with('/') ? map.path : "")});
  }
}

HostKernelSpace::HostKernelSpace(const perfdata::Metadata& metadata, DsoCatalog& catalog,
                                 ksyms::KernelFinder& finder)
    : catalog_(catalog), finder_(finder), facts_{.release = metadata.os_release}, placed_([this] {
        return finder_.find_host(catalog_.with_build_ids(facts_, MachineId::Host));
      }) {}

void HostKernelSpace::apply(const perfdata::MmapRecord& map) {
  if (perfdata::is_kernel_image(map.path)) {
    map_image(map);
  } else if (map.path.starts_with('/') || map.path.starts_with('[')) {
    map_module(map);
  }
}

void HostKernelSpace::map_image(const perfdata::MmapRecord& map) {
  if (std::exchange(has_image_, true)) return;
  learn_from_map(map, facts_);
  if (!map.build_id.empty())
    catalog_.learn({.path = perfdata::kHostKernelName, .build_id = map.build_id});
  // Recorded without the right to see kernel addresses, the map is all zeros.
  const AddressRange range =
      map.start == 0 && map.size == 0 ? AddressRange{0, UINT64_MAX} : facts_.text;
  const BuildId build_id =
      map.build_id.empty() ? catalog_.module_identity(MachineId::Host, "").build_id : map.build_id;
  const Mapping text = catalog_.kernel_mapping(
      {Dso::Kind::Kernel, range, perfdata::kHostKernelName, perfdata::kHostKernelName, build_id},
      [this] { return placed_.get().symbols; },
      [this](const symbols::PlacedSymbols& names) {
        const ksyms::PlacedKernel& kernel = placed_.get();
        return finder_.find_code(
            {.build_id = kernel.build_id, .start = kernel.text.start, .names = names});
      });
  space_.map(text);
  // The init text lies further on, and the stack of the first idle task begins there.
  constexpr uint64_t kLargestImage = uint64_t{128} << 20;
  space_.map({range_of(range.end, kLargestImage), range.end, text.dso, true});
  // Old versions of perf let the kernel reach to the end of memory.
  for (const Mapping& module : modules_) space_.map(module);
}

void HostKernelSpace::map_module(const perfdata::MmapRecord& map) {
  learn_from_map(map, facts_);
  const std::string name = perfdata::module_name(map.path);
  const auto load = [this, name, start = map.start] {
    const std::vector<ksyms::KernelModule>& modules = placed_.get().modules;
    const auto found = std::ranges::find_if(modules, [&](const ksyms::KernelModule& module) {
      return module.range.start == start && module.name == name;
    });
    return found == modules.end() ? symbols::PlacedSymbols() : placed_.get().names_of(*found);
  };
  const std::string short_name = name.empty() ? std::string(map.path) : "[" + name + "]";
  // perf shows a module's path only when the build-id table has it.
  const perfdata::FileIdentity listed =
      name.empty() ? perfdata::FileIdentity() : catalog_.module_identity(MachineId::Host, name);
  const std::string_view path = listed.path.empty() ? short_name : listed.path;
  const BuildId build_id = map.build_id.empty() ? listed.build_id : map.build_id;
  const auto search = [this, file = std::string(map.path), build_id,
                       start = map.start](const symbols::PlacedSymbols& names) {
    return finder_.find_code(
        {.module = file, .build_id = build_id, .start = start, .names = names});
  };
  modules_.push_back(catalog_.kernel_mapping(
      {Dso::Kind::Module, range_of(map.start, map.size), path, short_name, build_id}, load,
      search));
  space_.map(modules_.back());
}

void HostKernelSpace::apply(const perfdata::KsymbolRecord& symbol) {
  const AddressRange range = range_of(symbol.start, symbol.size);
  const Mapping* const present = space_.find(symbol.start);
  if (present && !present->tentative && present->dso->kind() != Dso::Kind::Ksymbol) return;
  if (symbol.removed) {
    space_.unmap(range);
    return;
  }
  const auto load = [range, name = std::string(symbol.name)] {
    symbols::SymbolTableBuilder builder;
    builder.add(range.start, range.size(), builder.keep(name), symbols::Binding::Global);
    return symbols::PlacedSymbols{
        std::make_shared<const symbols::SymbolTable>(std::move(builder).build())};
  };
  space_.map(catalog_.kernel_mapping({Dso::Kind::Ksymbol, range, symbol.name, symbol.name}, load));
}

void HostKernelSpace::keep_dsos_in(SymbolStore& store) const {
  store.keep_mapped(space_);
  for (const Mapping& module : modules_) store.keep(module.dso->shared_from_this());
}

}  // namespace kvmprof::resolve
