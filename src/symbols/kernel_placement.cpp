#include "kernel_placement.h"

#include <algorithm>
#include <optional>

#include <absl/container/flat_hash_map.h>

#include "kernel_match.h"
#include "kernel_store.h"

namespace kvmprof {
namespace {

// How far the module lay from where the file has it, if that can be told.
std::optional<uint64_t> module_shift(const ModuleSymbols& known, const KernelModule& recorded,
                                     bool kernel_moved) {
  if (!known.build_id.empty() && !recorded.build_id.empty() &&
      known.build_id != recorded.build_id) {
    return std::nullopt;
  }
  if (!known.range.empty()) {
    const uint64_t shift = recorded.range.start - known.range.start;
    // Old perfs recorded the distance to the next module as the size.
    const bool in_place = shift == 0 && !kernel_moved;
    if (in_place || known.range.size() == recorded.range.size()) return shift;
    return std::nullopt;
  }
  // A module begins with its first function, on a page of its own.
  if (known.code.start % kKernelPageSize == 0) return recorded.range.start - known.code.start;
  if (!kernel_moved && recorded.range.contains(known.code.start)) return 0;
  return std::nullopt;
}

void add_unrecorded_modules(const KernelSymbols& symbols, std::vector<KernelModule>& modules) {
  const std::vector<KernelModule> recorded = modules;
  for (const ModuleSymbols& known : symbols.modules) {
    const AddressRange range = known.range.empty() ? known.code : known.range;
    const bool taken = std::ranges::any_of(recorded, [&](const KernelModule& module) {
      return module.name == known.name || module.range.contains(range.start);
    });
    if (!taken) modules.push_back({known.name, range, known.build_id, {known.table}});
  }
}

// From 6.4 a module's data lies apart from its code, yet its size still counts both.
void separate(std::vector<KernelModule>& modules) {
  std::ranges::sort(modules, {}, [](const KernelModule& module) { return module.range.start; });
  for (size_t next = 1; next < modules.size(); ++next) {
    AddressRange& range = modules[next - 1].range;
    range.end = std::min(range.end, modules[next].range.start);
  }
}

}  // namespace

PlacedKernel place_kernel(const KernelSymbols& symbols, uint64_t shift, const KernelFacts& facts) {
  PlacedKernel kernel{.text = shifted(symbols.text, shift),
                      .extent = shifted(symbols.extent, shift),
                      .symbols = {symbols.table, shift},
                      .modules = facts.modules};

  absl::flat_hash_map<std::string, const ModuleSymbols*> by_name;
  for (const ModuleSymbols& known : symbols.modules) by_name[known.name] = &known;
  bool same_boot = shift == 0;
  for (KernelModule& module : kernel.modules) {
    const auto known = by_name.find(module.name);
    if (known == by_name.end() || !known->second->table) continue;
    const auto distance = module_shift(*known->second, module, shift != 0);
    if (distance) module.symbols = {known->second->table, *distance};
    // Without KASLR only the modules tell one boot from another.
    same_boot = same_boot && distance == 0;
  }
  if (same_boot) add_unrecorded_modules(symbols, kernel.modules);
  separate(kernel.modules);
  return kernel;
}

PlacedKernel place_without_symbols(const KernelFacts& facts) {
  PlacedKernel kernel{
      .text = facts.text, .extent = facts.text, .symbols = {}, .modules = facts.modules};
  separate(kernel.modules);
  return kernel;
}

void add_module_objects(PlacedKernel& kernel, const SearchPaths& paths) {
  for (KernelModule& module : kernel.modules) {
    if (!module.symbols.table) module.symbols = find_module_object(module, paths);
  }
}

}  // namespace kvmprof
