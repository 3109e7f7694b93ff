#include "machines/kernel_maps.h"

#include <algorithm>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

namespace kvmprof::resolve {

bool is_kernel_image(std::string_view path) {
  return path.starts_with("[kernel.kallsyms") || path.starts_with("[guest.kernel.kallsyms");
}

std::string module_name(std::string_view path) {
  if (is_kernel_image(path) || path.starts_with("[vdso")) return {};
  if (consume_prefix(path, "[")) return std::string(take_until(path, ']'));
  const std::string_view file = base_name(path);
  const size_t ending = file.rfind(".ko");
  if (ending == std::string_view::npos) return {};
  if (ending + 3 < file.size() && file[ending + 3] != '.') return {};
  std::string name(file.substr(0, ending));
  std::ranges::replace(name, '-', '_');
  return name;
}

void learn_from_map(const perfdata::MmapRecord& map, ksyms::KernelFacts& facts) {
  const AddressRange range = range_of(map.start, map.size);
  if (is_kernel_image(map.path)) {
    // The name ends in the symbol whose address stands in place of the file offset.
    std::string_view symbol = map.path;
    take_until(symbol, ']');
    facts.text = range;
    facts.reference_symbol = symbol;
    facts.reference_address = map.file_offset;
    facts.build_id = map.build_id;
  } else if (std::string name = module_name(map.path); !name.empty()) {
    facts.modules.push_back({.name = std::move(name), .range = range, .build_id = map.build_id});
  }
}

ksyms::KernelFacts with_build_ids(ksyms::KernelFacts facts, int32_t machine,
                                  const DsoCatalog& catalog) {
  if (facts.build_id.empty()) facts.build_id = catalog.kernel_build_id(machine);
  for (ksyms::KernelModule& module : facts.modules) {
    if (module.build_id.empty())
      module.build_id = catalog.module_identity(machine, module.name).build_id;
  }
  return facts;
}

}  // namespace kvmprof::resolve
