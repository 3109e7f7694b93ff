#include "kvmprof/perfdata/format/attr.h"

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>

#include <array>
#include <span>

#include <fmt/core.h>

#include "kvmprof/perfdata/format/fields.h"

namespace kvmprof::perfdata {
namespace {

constexpr auto kHardwareNames = std::to_array<std::string_view>(
    {"cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses",
     "bus-cycles", "stalled-cycles-frontend", "stalled-cycles-backend", "ref-cycles"});
constexpr auto kSoftwareNames = std::to_array<std::string_view>(
    {"cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations", "minor-faults",
     "major-faults", "alignment-faults", "emulation-faults", "dummy"});
constexpr auto kCaches = std::to_array<std::string_view>(
    {"L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"});
constexpr auto kCacheAccesses = std::to_array<std::string_view>({"loads", "stores", "prefetches"});
constexpr auto kCacheMisses =
    std::to_array<std::string_view>({"load-misses", "store-misses", "prefetch-misses"});

// Big-endian compilers hand out bit fields from the top of the word down.
void mirror_flags(Attr& attr) {
  uint64_t mirrored = 0;
  for (int bit = 0; bit < 64; ++bit) mirrored = mirrored << 1 | (attr.flags >> bit & 1);
  attr.flags = mirrored;
  attr.set_precision((attr.precision() & 1) << 1 | attr.precision() >> 1);
}

std::string name_in(std::span<const std::string_view> names, uint64_t index,
                    std::string_view otherwise) {
  return std::string(index < names.size() ? names[index] : otherwise);
}

std::string cache_name(uint64_t config) {
  const uint64_t cache = config & 0xff;
  const uint64_t operation = config >> 8 & 0xff;
  const uint64_t result = config >> 16 & 0xff;
  if (cache >= kCaches.size()) return "unknown-ext-hardware-cache-type";
  if (operation >= kCacheAccesses.size()) return "unknown-ext-hardware-cache-op";
  if (result > PERF_COUNT_HW_CACHE_RESULT_MISS) return "unknown-ext-hardware-cache-result";
  return fmt::format("{}-{}", kCaches[cache],
                     (result == 0 ? kCacheAccesses : kCacheMisses)[operation]);
}

std::string breakpoint_name(const Attr& attr) {
  std::string name = fmt::format("mem:{:#x}:", attr.config1);
  if ((attr.breakpoint_type & HW_BREAKPOINT_R) != 0) name += 'r';
  if ((attr.breakpoint_type & HW_BREAKPOINT_W) != 0) name += 'w';
  if ((attr.breakpoint_type & HW_BREAKPOINT_X) != 0) name += 'x';
  return name;
}

std::string modifiers(const Attr& attr) {
  std::string letters;
  const auto add_unless = [&](AttrFlag excluded, char letter) {
    if (!attr.has(excluded)) letters += letter;
  };
  const bool some_levels = attr.has(AttrFlag::ExcludeKernel) || attr.has(AttrFlag::ExcludeUser) ||
                           attr.has(AttrFlag::ExcludeHypervisor);
  if (some_levels) {
    add_unless(AttrFlag::ExcludeKernel, 'k');
    add_unless(AttrFlag::ExcludeUser, 'u');
    add_unless(AttrFlag::ExcludeHypervisor, 'h');
  }
  letters.append(attr.precision(), 'p');
  // perf spells out H and G when they are not what the other modifiers would have chosen.
  const bool modified = some_levels || attr.precision() > 0;
  if (attr.has(AttrFlag::ExcludeHost) || attr.has(AttrFlag::ExcludeGuest) == modified) {
    add_unless(AttrFlag::ExcludeHost, 'H');
    add_unless(AttrFlag::ExcludeGuest, 'G');
  }
  return letters.empty() ? "" : ":" + letters;
}

}  // namespace

Attr decode_attr(ByteReader bytes) {
  Attr attr;
  FieldReader(bytes, Dialect::PerfHeader)(
      attr.type, attr.size, attr.config, attr.period_or_frequency, attr.sample_type,
      attr.read_format, attr.flags, attr.wakeup, attr.breakpoint_type, attr.config1, attr.config2,
      attr.branch_sample_type, attr.sample_regs_user, attr.sample_stack_user, attr.clock_id,
      attr.sample_regs_intr, attr.aux_watermark, attr.sample_max_stack, attr.reserved,
      attr.aux_sample_size, attr.aux_action, attr.sig_data);
  if (bytes.order() == std::endian::big) mirror_flags(attr);
  return attr;
}

void encode_attr(Attr attr, ByteWriter& out) {
  attr.size = sizeof attr;
  out.bytes(bytes_of(attr));
}

std::string name_from_attr(const Attr& attr) {
  switch (attr.type) {
    case PERF_TYPE_HARDWARE:
      return name_in(kHardwareNames, attr.config, "unknown-hardware") + modifiers(attr);
    case PERF_TYPE_SOFTWARE:
      return name_in(kSoftwareNames, attr.config, "unknown-software") + modifiers(attr);
    case PERF_TYPE_TRACEPOINT:
      return "unknown tracepoint";
    case PERF_TYPE_HW_CACHE:
      return cache_name(attr.config) + modifiers(attr);
    case PERF_TYPE_RAW:
      return fmt::format("raw {:#x}{}", attr.config, modifiers(attr));
    case PERF_TYPE_BREAKPOINT:
      return breakpoint_name(attr) + modifiers(attr);
    default:
      return fmt::format("unknown attr type: {}", attr.type);
  }
}

}  // namespace kvmprof::perfdata
