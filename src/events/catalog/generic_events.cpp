#include "catalog/generic_events.h"

#include <linux/perf_event.h>

#include <array>
#include <span>

#include <fmt/core.h>

#include "kvmprof/base/text.h"

namespace kvmprof::events {
namespace {

// In each table the position is the kernel's number, and the first spelling is the usual one.
using Spellings = std::array<std::string_view, 4>;

constexpr auto kHardware = std::to_array<Spellings>({
    {"cpu-cycles", "cycles"},
    {"instructions"},
    {"cache-references"},
    {"cache-misses"},
    {"branch-instructions", "branches"},
    {"branch-misses"},
    {"bus-cycles"},
    {"stalled-cycles-frontend", "idle-cycles-frontend"},
    {"stalled-cycles-backend", "idle-cycles-backend"},
    {"ref-cycles"},
});

constexpr auto kSoftware = std::to_array<Spellings>({
    {"cpu-clock"},
    {"task-clock"},
    {"page-faults", "faults"},
    {"context-switches", "cs"},
    {"cpu-migrations", "migrations"},
    {"minor-faults"},
    {"major-faults"},
    {"alignment-faults"},
    {"emulation-faults"},
    {"dummy"},
    {"bpf-output"},
    {"cgroup-switches"},
});

constexpr auto kCaches = std::to_array<Spellings>({
    {"L1-dcache", "l1-d", "l1d", "L1-data"},
    {"L1-icache", "l1-i", "l1i", "L1-instruction"},
    {"LLC", "L2"},
    {"dTLB", "d-tlb", "Data-TLB"},
    {"iTLB", "i-tlb", "Instruction-TLB"},
    {"branch", "bpu", "btb", "bpc"},
    {"node"},
});

// The second spelling is the plural.
constexpr auto kCacheOperations = std::to_array<Spellings>({
    {"load", "loads", "read"},
    {"store", "stores", "write"},
    {"prefetch", "prefetches", "speculative-read", "speculative-load"},
});

constexpr auto kCacheResults = std::to_array<Spellings>({
    {"refs", "Reference", "ops", "access"},
    {"misses", "miss"},
});

// Removes a spelling and its dash from the start of `text`, and gives its position in the table.
std::optional<uint64_t> take_spelling(std::string_view& text, std::span<const Spellings> table) {
  for (uint64_t position = 0; position < table.size(); ++position) {
    for (const std::string_view spelling : table[position]) {
      std::string_view rest = text;
      if (spelling.empty() || !consume_prefix(rest, spelling)) continue;
      if (rest.empty() || (consume_prefix(rest, "-") && !rest.empty())) {
        text = rest;
        return position;
      }
    }
  }
  return std::nullopt;
}

std::optional<perfdata::Attr> find_in(std::span<const Spellings> table, uint32_t type,
                                      std::string_view name) {
  const auto config = take_spelling(name, table);
  if (!config || !name.empty()) return std::nullopt;
  return perfdata::Attr{.type = type, .config = *config};
}

bool cache_can(uint64_t cache, uint64_t operation) {
  if (cache == PERF_COUNT_HW_CACHE_L1I) return operation != PERF_COUNT_HW_CACHE_OP_WRITE;
  const bool only_reads = cache == PERF_COUNT_HW_CACHE_ITLB || cache == PERF_COUNT_HW_CACHE_BPU;
  return !only_reads || operation == PERF_COUNT_HW_CACHE_OP_READ;
}

perfdata::Attr cache_attr(uint64_t cache, uint64_t operation, uint64_t result) {
  return {.type = PERF_TYPE_HW_CACHE, .config = cache | operation << 8 | result << 16};
}

// CACHE[-OPERATION][-RESULT]. The defaults are loads, and all of them.
std::optional<perfdata::Attr> find_cache_event(std::string_view name) {
  const auto cache = take_spelling(name, kCaches);
  const uint64_t operation =
      take_spelling(name, kCacheOperations).value_or(PERF_COUNT_HW_CACHE_OP_READ);
  const uint64_t result =
      take_spelling(name, kCacheResults).value_or(PERF_COUNT_HW_CACHE_RESULT_ACCESS);
  if (!cache || !name.empty() || !cache_can(*cache, operation)) return std::nullopt;
  return cache_attr(*cache, operation, result);
}

std::vector<GenericEvent> cache_events() {
  std::vector<GenericEvent> events;
  for (uint64_t cache = 0; cache < kCaches.size(); ++cache) {
    for (uint64_t operation = 0; operation < kCacheOperations.size(); ++operation) {
      if (!cache_can(cache, operation)) continue;
      const Spellings& words = kCacheOperations[operation];
      events.push_back({.name = fmt::format("{}-{}", kCaches[cache][0], words[1]),
                        .attr = cache_attr(cache, operation, PERF_COUNT_HW_CACHE_RESULT_ACCESS)});
      events.push_back({.name = fmt::format("{}-{}-misses", kCaches[cache][0], words[0]),
                        .attr = cache_attr(cache, operation, PERF_COUNT_HW_CACHE_RESULT_MISS)});
    }
  }
  return events;
}

}  // namespace

std::vector<GenericEvent> generic_events(uint32_t type) {
  if (type == PERF_TYPE_HW_CACHE) return cache_events();
  using Table = std::span<const Spellings>;
  std::vector<GenericEvent> events;
  for (const Spellings& names : type == PERF_TYPE_HARDWARE ? Table(kHardware) : Table(kSoftware)) {
    events.push_back({.name = std::string(names[0]),
                      .alias = std::string(names[1]),
                      .attr = {.type = type, .config = events.size()}});
  }
  return events;
}

std::optional<perfdata::Attr> find_generic_event(std::string_view name) {
  if (auto attr = find_in(kHardware, PERF_TYPE_HARDWARE, name)) return attr;
  if (auto attr = find_in(kSoftware, PERF_TYPE_SOFTWARE, name)) return attr;
  if (auto attr = find_cache_event(name)) return attr;
  const auto code = consume_prefix(name, "r") ? parse_hex(name) : std::nullopt;
  if (!code) return std::nullopt;
  return perfdata::Attr{.type = PERF_TYPE_RAW, .config = *code};
}

perfdata::Attr on_core_pmu(perfdata::Attr attr, const Pmu& pmu) {
  if (attr.type == PERF_TYPE_RAW) {
    attr.type = pmu.type;
  } else if (pmu.is_hybrid) {
    // The upper half of a generic event's config names the PMU.
    attr.config |= uint64_t{pmu.type} << 32;
  }
  return attr;
}

}  // namespace kvmprof::events
