#include "kvmprof/events/catalog/pmu.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <bit>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

namespace kvmprof::events {
namespace {

// "0-7,32-35" has the syntax of a list of CPUs.
std::optional<uint64_t> parse_bit_ranges(std::string_view text) {
  const auto bits = parse_cpu_list(text);
  if (!bits || bits->back() >= 64) return std::nullopt;
  uint64_t mask = 0;
  for (const int bit : *bits) mask |= uint64_t{1} << bit;
  return mask;
}

// Deals the bits of `value` out to those of `mask`, lowest first.
uint64_t deposit_bits(uint64_t value, uint64_t mask) {
  uint64_t result = 0;
  for (; mask != 0; mask &= mask - 1, value >>= 1) {
    result |= (value & 1) << std::countr_zero(mask);
  }
  return result;
}

std::optional<std::string> path_of_alias(const Pmu& pmu, std::string_view alias) {
  for (const std::string& file : pmu.aliases()) {
    if (lower_case(file) == lower_case(alias)) return pmu.folder + "/events/" + file;
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> Pmu::aliases() const {
  std::vector<std::string> names = list_directory(folder + "/events");
  std::erase_if(names, [](const std::string& file) {
    return file.ends_with(".scale") || file.ends_with(".unit") || file.ends_with(".per-pkg") ||
           file.ends_with(".snapshot");
  });
  return names;
}

std::vector<std::string> Pmu::terms() const { return list_directory(folder + "/format"); }

std::optional<std::string> Pmu::definition_of(std::string_view alias) const {
  const auto path = path_of_alias(*this, alias);
  return path ? std::optional(read_line(*path)) : std::nullopt;
}

EventMeasure Pmu::measure_of(std::string_view alias) const {
  const auto path = path_of_alias(*this, alias);
  if (!path) return {};
  const std::string text = read_line(*path + ".scale");
  double scale = 0;
  std::from_chars(text.data(), text.data() + text.size(), scale);
  return {.unit = printable(read_line(*path + ".unit")),
          .scale = scale > 0 ? scale : 1,
          .is_snapshot = path_exists(*path + ".snapshot")};
}

void Pmu::set_term(perfdata::Attr& attr, std::string_view term, uint64_t value) const {
  const std::string format = read_line(fmt::format("{}/format/{}", folder, term));
  std::string_view ranges = format;
  uint64_t* const field = config_field(attr, take_until(ranges, ':'));
  const auto mask = parse_bit_ranges(ranges);
  if (field == nullptr || !mask) {
    fail_usage("the term '{}' of {} lies in '{}', but only config, config1 and config2 can be set",
               term, name, printable(format));
  }
  const uint64_t highest = UINT64_MAX >> (64 - std::popcount(*mask));
  if (value > highest) fail_usage("the term '{}' can be at most {:#x}", term, highest);
  *field = (*field & ~*mask) | deposit_bits(value, *mask);
}

std::vector<Pmu> read_pmus(const std::string& sysfs) {
  const std::string devices = sysfs + "/bus/event_source/devices/";
  std::vector<Pmu> pmus;
  for (const std::string& name : list_directory(devices)) {
    const std::string folder = devices + name;
    const auto type = parse_integer<uint32_t>(read_line(folder + "/type"));
    if (!type) continue;
    // A core PMU lists its CPUs in "cpus". Others may name in "cpumask" those that stand for them.
    const std::string core_cpus = read_line(folder + "/cpus");
    pmus.push_back({.name = name,
                    .folder = folder,
                    .type = *type,
                    .is_core = name == "cpu" || !core_cpus.empty(),
                    .cpus = core_cpus.empty() ? read_line(folder + "/cpumask") : core_cpus});
  }
  if (std::ranges::count_if(pmus, &Pmu::is_core) > 1) {
    for (Pmu& pmu : pmus) pmu.is_hybrid = pmu.is_core;
    std::ranges::stable_partition(pmus, [](const Pmu& pmu) { return pmu.type == PERF_TYPE_RAW; });
  }
  return pmus;
}

uint64_t* config_field(perfdata::Attr& attr, std::string_view name) {
  if (name == "config") return &attr.config;
  if (name == "config1") return &attr.config1;
  return name == "config2" ? &attr.config2 : nullptr;
}

}  // namespace kvmprof::events
