
#include <algorithm>
#include <iterator>
#include <optional>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "match/kernel_match.h"

namespace kvmprof::ksyms {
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

uint64_t start_of(const KernelModule& module) { return module.range.start; }

// From 6.4 a module's data lies apart from its code, yet its size still counts both.
void separate(std::vector<KernelModule>& modules) {
  std::ranges::sort(modules, {}, start_of);
  for (size_t next = 1; next < modules.size(); ++next) {
    AddressRange& range = modules[next - 1].range;
    range.end = std::min(range.end, modules[next].range.start);
  }
}

// `recorded` is sorted.
std::vector<KernelModule> unrecorded_modules(const KernelSymbols& symbols,
                                             const std::vector<KernelModule>& recorded) {
  absl::flat_hash_set<std::string> names;
  for (const KernelModule& module : recorded) names.insert(module.name);
  std::vector<KernelModule> modules;
  for (const ModuleSymbols& known : symbols.modules) {
    const AddressRange range = known.range.empty() ? known.code : known.range;
    const auto after = std::ranges::upper_bound(recorded, range.start, {}, start_of);
    const bool replaced = after != recorded.begin() && (after - 1)->range.contains(range.start);
    if (replaced || names.contains(known.name)) continue;
    modules.push_back({known.name, range, known.build_id, {known.table}, known.table != nullptr});
  }
  return modules;
}

}  // namespace

PlacedKernel place_kernel(const KernelSymbols& symbols, uint64_t shift, const KernelFacts& facts) {
  PlacedKernel kernel{.text = shifted(symbols.text, shift),
                      .extent = shifted(symbols.extent, shift),
                      .symbols = {symbols.table, shift, symbols.binary},
                      .modules = facts.modules,
                      .build_id = facts.build_id.empty() ? symbols.build_id : facts.build_id};

  absl::flat_hash_map<std::string, const ModuleSymbols*> by_name;
  for (const ModuleSymbols& known : symbols.modules) by_name[known.name] = &known;
  bool same_boot = shift == 0;
  for (KernelModule& module : kernel.modules) {
    const auto known = by_name.find(module.name);
    if (known == by_name.end() || !known->second->table) continue;
    const auto distance = module_shift(*known->second, module, shift != 0);
    if (distance) module.symbols = {known->second->table, *distance};
    module.confirmed = distance && !module.build_id.empty() && !known->second->build_id.empty();
    // Without KASLR only the modules tell one boot from another.
    same_boot = same_boot && distance == 0;
  }
  if (same_boot) {
    std::ranges::sort(kernel.modules, {}, start_of);
    std::ranges::move(unrecorded_modules(symbols, kernel.modules),
                      std::back_inserter(kernel.modules));
  }
  separate(kernel.modules);
  return kernel;
}

PlacedKernel place_without_symbols(const KernelFacts& facts) {
  PlacedKernel kernel{.text = facts.text,
                      .extent = facts.text,
                      .modules = facts.modules,
                      .build_id = facts.build_id};
  separate(kernel.modules);
  return kernel;
}

}  // namespace kvmprof::ksyms
