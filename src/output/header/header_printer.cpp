#include "kvmprof/output/header/header_printer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ctime>
#include <ranges>

#include <absl/strings/str_replace.h>

#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/format/perf_names.h"

namespace kvmprof::output {
namespace {

// From bit 1 up.
constexpr std::string_view kFeatureNames =
    "TRACING_DATA BUILD_ID HOSTNAME OSRELEASE VERSION ARCH NRCPUS CPUDESC CPUID TOTAL_MEM CMDLINE "
    "EVENT_DESC CPU_TOPOLOGY NUMA_TOPOLOGY BRANCH_STACK PMU_MAPPINGS GROUP_DESC AUXTRACE STAT "
    "CACHE SAMPLE_TIME MEM_TOPOLOGY CLOCKID DIR_FORMAT BPF_PROG_INFO BPF_BTF COMPRESSED "
    "CPU_PMU_CAPS CLOCK_DATA HYBRID_TOPOLOGY PMU_CAPS";

constexpr uint64_t kSecond = 1'000'000'000;

std::string local_time(int64_t seconds, const char* format) {
  const time_t time = seconds;
  tm parts{};
  std::array<char, 64> text{};
  if (localtime_r(&time, &parts) == nullptr) return "";
  return {text.data(), strftime(text.data(), text.size(), format, &parts)};
}

std::string seconds_to_microsecond(uint64_t time) {
  return fmt::format("{}.{:06}", time / kSecond, time % kSecond / 1000);
}

// "0-23,32-199"
std::string ranges_of_bits(const std::vector<uint64_t>& words) {
  const auto is_set = [&](size_t bit) {
    return bit / 64 < words.size() && (words[bit / 64] >> bit % 64 & 1) != 0;
  };
  std::vector<std::string> ranges;
  for (size_t bit = 0; bit < words.size() * 64; ++bit) {
    if (!is_set(bit)) continue;
    const size_t first = bit;
    while (is_set(bit + 1)) ++bit;
    ranges.push_back(first == bit ? std::to_string(bit) : fmt::format("{}-{}", first, bit));
  }
  return join(ranges, ",");
}

std::string whole_units(uint64_t bytes) {
  std::string_view units = "BKMG";
  for (; bytes >= 1024 && units.size() > 1; bytes /= 1024) units.remove_prefix(1);
  return fmt::format("{}{}", bytes, units.front());
}

class HeaderPrinter {
 public:
  HeaderPrinter(const perfdata::Metadata& metadata, Output& out, bool full)
      : metadata_(metadata), out_(out), full_(full) {}

  void print() {
    const perfdata::FileFacts& file = metadata_.file;
    line("========");
    line("captured on    : {}", local_time(file.modified, "%a %b %e %H:%M:%S %Y"));
    line("header version : 1");
    line("data offset    : {}", file.data_offset);
    line("data size      : {}", file.data_size);
    line("feat offset    : {}", file.data_offset + file.data_size);
    // perf has closed its frame by the time that a pipe's features reach it.
    if (file.pipe_format) out_.put("# ========\n#\n");
    std::string missing;
    for (size_t bit = 1; const std::string_view name : split(kFeatureNames, ' ')) {
      if (file.features[bit]) {
        print_feature(static_cast<perfdata::Feature>(bit), name);
      } else {
        missing += fmt::format("{} ", name);
      }
      ++bit;
    }
    for (const auto& [key, value] : metadata_.labels) line("label : {}={}", key, value);
    if (file.pipe_format) return;
    line("missing features: {}", missing);
    out_.put("# ========\n#\n");
  }

 private:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    out_.print("# {}\n", printable(fmt::format(format, std::forward<Args>(args)...)));
  }

  void print_feature(perfdata::Feature feature, std::string_view name) {
    using perfdata::Feature;
    switch (feature) {
      case Feature::Hostname:
        return line("hostname : {}", metadata_.hostname);
      case Feature::OsRelease:
        return line("os release : {}", metadata_.os_release);
      case Feature::Version:
        return line("perf version : {}", metadata_.version);
      case Feature::Arch:
        return line("arch : {}", metadata_.arch);
      case Feature::CpuCounts:
        line("nrcpus online : {}", metadata_.cpu_counts.value_or(perfdata::CpuCounts{}).online);
        line("nrcpus avail : {}", metadata_.cpu_counts.value_or(perfdata::CpuCounts{}).available);
        break;
      case Feature::CpuDescription:
        return line("cpudesc : {}", metadata_.cpu_description);
      case Feature::CpuId:
        return line("cpuid : {}", metadata_.cpu_id);
      case Feature::TotalMemory:
        return line("total memory : {} kB", metadata_.total_memory_kb.value_or(0));
      case Feature::CommandLine:
        return print_command_line();
      case Feature::EventDescriptions:
        return print_events();
      case Feature::BranchStack:
        return line("contains samples with branch stack");
      case Feature::PmuMappings:
        return print_pmu_mappings();
      case Feature::Groups:
        return print_groups();
      case Feature::Auxtrace:
        return line("contains AUX area data (e.g. instruction trace)");
      case Feature::Stat:
        return line("contains stat data");
      case Feature::SampleTimes:
        return print_sample_times(metadata_.sample_times.value_or(perfdata::TimeSpan{}));
      case Feature::ClockResolution:
        return line("clockid frequency: {} MHz", metadata_.clock_resolution_ns.value_or(0) * 1000);
      case Feature::DirectoryFormat:
        return line("directory data version : {}", metadata_.directory_version.value_or(0));
      case Feature::Compression:
        return print_compression(metadata_.compression.value_or(perfdata::Compression{}));
      case Feature::CpuPmuCapabilities:
        return print_capabilities("cpu", metadata_.cpu_pmu_capabilities);
      case Feature::ClockData:
        return print_clock(metadata_.clock_data.value_or(perfdata::ClockData{}));
      case Feature::PmuCapabilities:
        for (const auto& pmu : metadata_.pmu_capabilities)
          print_capabilities(pmu.pmu, pmu.capabilities);
        break;
      case Feature::CpuTopology:
        return full_ ? print_cpu_topology() : offer(name);
      case Feature::NumaTopology:
        return full_ ? print_numa_nodes() : offer(name);
      case Feature::Caches:
        return full_ ? print_caches() : offer(name);
      case Feature::MemoryTopology:
        return full_ ? print_memory_topology() : offer(name);
      case Feature::HybridTopology:
        return full_ ? print_hybrid_pmus() : offer(name);
      default:
        break;
    }
  }

  void offer(std::string_view feature) { line("{} info available, use -I to display", feature); }

  void print_command_line() {
    std::string text;
    for (const std::string& word : metadata_.command_line) text += word + ' ';
    line("cmdline : {}", absl::StrReplaceAll(text, {{"'", "\\'"}}));
  }

  void print_events() {
    for (const perfdata::Event& event : metadata_.events) {
      line("event : name = {}, {}, {}", event.name,
           event.ids.empty() ? "" : ", id = { " + absl::StrJoin(event.ids, ", ") + " }",
           describe_attr(event.attr, " = "));
    }
  }

  void print_groups() {
    for (size_t index = 0; index < metadata_.events.size(); ++index) {
      if (metadata_.events[index].group_size > 1)
        line("group: {}", describe_group(metadata_, index));
    }
  }

  void print_pmu_mappings() {
    const auto items = std::views::transform(metadata_.pmu_mappings, [](const auto& pmu) {
      return fmt::format("{} = {}", pmu.name, pmu.type);
    });
    line("pmu mappings: {}", items.empty() ? "not available" : join(items, ", "));
  }

  void print_capabilities(std::string_view pmu,
                          const std::vector<perfdata::PmuCapability>& capabilities) {
    const auto items = std::views::transform(
        capabilities, [](const auto& item) { return item.name + "=" + item.value; });
    line("{} pmu capabilities: {}", pmu, items.empty() ? "not available" : join(items, ", "));
  }

  void print_sample_times(perfdata::TimeSpan times) {
    line("time of first sample : {}", seconds_to_microsecond(times.first));
    line("time of last sample : {}", seconds_to_microsecond(times.last));
    line("sample duration : {:10.3f} ms", static_cast<double>(times.last - times.first) / 1e6);
  }

  void print_compression(const perfdata::Compression& compression) {
    line("compressed : {}, level = {}, ratio = {}",
         compression.algorithm == perfdata::Compression{}.algorithm ? "Zstd" : "Unknown",
         compression.level, compression.ratio);
  }

  void print_clock(const perfdata::ClockData& clock) {
    const auto* const known = std::ranges::find(
        perfdata::kClocks, static_cast<clockid_t>(clock.clock_id), &Choice<clockid_t>::value);
    const std::string_view name = known == perfdata::kClocks.end() ? "(not found)" : known->name;
    line("clockid: {} ({})", name, clock.clock_id);
    line("reference time: {}.{:06} = {} (TOD) = {}.{:09} ({})",
         local_time(static_cast<int64_t>(clock.wall_ns / kSecond), "%F %T"),
         clock.wall_ns % kSecond / 1000, seconds_to_microsecond(clock.wall_ns),
         clock.clock_ns / kSecond, clock.clock_ns % kSecond, name);
  }

  void print_cpu_topology() {
    const perfdata::CpuTopology topology = metadata_.cpu_topology.value_or(perfdata::CpuTopology{});
    for (const std::string& cpus : topology.sockets) line("sibling sockets : {}", cpus);
    for (const std::string& cpus : topology.dies) line("sibling dies    : {}", cpus);
    for (const std::string& cpus : topology.cores) line("sibling threads : {}", cpus);
    if (topology.cpus.empty()) line("Core ID and Socket ID information is not available");
    for (size_t index = 0; const perfdata::CpuTopology::Cpu& cpu : topology.cpus) {
      line("CPU {}: Core ID {}, {}Socket ID {}", index++, cpu.core,
           topology.dies.empty() ? "" : fmt::format("Die ID {}, ", cpu.die), cpu.socket);
    }
  }

  void print_numa_nodes() {
    for (const perfdata::NumaNode& node : metadata_.numa_nodes) {
      line("node{} meminfo  : total = {} kB, free = {} kB", node.node, node.total_kb, node.free_kb);
      line("node{} cpu list : {}", node.node, node.cpus);
    }
  }

  void print_caches() {
    line("CPU cache info:");
    for (const perfdata::CpuCache& cache : metadata_.caches) {
      line(" L{} {:<15} {:>8} [{}]", cache.level, cache.type, cache.size, cache.cpus);
    }
  }

  void print_memory_topology() {
    const perfdata::MemoryTopology memory =
        metadata_.memory_topology.value_or(perfdata::MemoryTopology{});
    line("memory nodes (nr {}, block size {:#x}):", memory.nodes.size(), memory.block_size);
    for (const perfdata::MemoryTopology::Node& node : memory.nodes) {
      uint64_t blocks = 0;
      for (const uint64_t word : node.words) blocks += static_cast<uint64_t>(std::popcount(word));
      line(" {:3} [{}]: {}", node.node, whole_units(blocks * memory.block_size),
           ranges_of_bits(node.words));
    }
  }

  void print_hybrid_pmus() {
    line("hybrid cpu system:");
    for (const perfdata::HybridPmu& pmu : metadata_.hybrid_pmus)
      line("{} cpu list : {}", pmu.name, pmu.cpus);
  }

  const perfdata::Metadata& metadata_;
  Output& out_;
  bool full_;
};

}  // namespace

void print_header_hint(Output& out) {
  out.put(
      "# To display the perf.data header info, please use --header/--header-only options.\n#\n");
}

void print_header(const perfdata::Metadata& metadata, Output& out, bool full) {
  HeaderPrinter(metadata, out, full).print();
}

}  // namespace kvmprof::output
