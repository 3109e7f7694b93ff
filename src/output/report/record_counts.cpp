#include <numeric>

#include "kvmprof/base/text.h"
#include "kvmprof/output/header/header_printer.h"

namespace kvmprof::output {

void print_record_counts(const perfdata::ReadStatistics& statistics,
                         const perfdata::Metadata& metadata,
                         std::span<const uint64_t> samples_per_event, bool skips_empty,
                         Output& out) {
  const auto print_count = [&](std::string_view name, uint64_t count, std::string_view more = {}) {
    out.print("{:>16} events: {:10}{}\n", name, count, more);
  };
  uint64_t total = 0;
  for (const auto& [type, count] : statistics.records) total += count;
  out.put("\nAggregated stats:");
  if (metadata.file.has(perfdata::Feature::Auxtrace)) {
    out.put(" (excludes AUX area (e.g. instruction trace) decoded / synthesized events)");
  }
  out.put('\n');
  print_count("TOTAL", total);
  auto records = statistics.records;
  for (uint32_t type = 0; !skips_empty && type <= UINT8_MAX; ++type) {
    const decltype(records)::key_type known{type};
    if (!perfdata::record_type_name(known).empty()) records.try_emplace(known);
  }
  for (const auto& [type, count] : records) {
    const std::string_view name = perfdata::record_type_name(type);
    print_count(name.empty() ? "UNKNOWN" : name, count,
                fmt::format("  ({:4.1f}%)", percent(count, total)));
  }

  for (size_t event = 0; event < samples_per_event.size(); ++event) {
    const auto found = statistics.lost_samples.find(event);
    const uint64_t lost = found == statistics.lost_samples.end() ? 0 : found->second;
    if (skips_empty && samples_per_event[event] == 0 && lost == 0) continue;
    out.print("{} stats:\n", printable(metadata.events[event].name));
    if (samples_per_event[event] > 0) print_count("SAMPLE", samples_per_event[event]);
    if (lost > 0) print_count("LOST_SAMPLES", lost);
  }
}

void print_stop_counts(const unwind::StopCounts& stops, Output& out) {
  const uint64_t total = std::accumulate(stops.begin(), stops.end(), uint64_t{0});
  if (total == 0) return;
  out.put("Unwinding stats:\n");
  for (size_t reason = 0; reason < stops.size(); ++reason) {
    if (stops[reason] == 0) continue;
    out.print("{:>16} stacks: {:10}  ({:4.1f}%)\n",
              unwind::stop_reason_name(static_cast<unwind::StopReason>(reason)), stops[reason],
              percent(stops[reason], total));
  }
}

}  // namespace kvmprof::output
