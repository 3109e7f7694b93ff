#include "host/this_machine.h"

#include <sys/utsname.h>

#include "kvmprof/events/catalog/pmu.h"

namespace kvmprof::record {
namespace {

uint64_t kilobytes_of(std::string_view meminfo, std::string_view key) {
  std::string_view value = field_of(meminfo, key);
  return parse_integer(take_word(value)).value_or(0);
}

// The kernel makes the text as it is read, and the first lines of the first CPU are enough.
void describe_processor(perfdata::Metadata& metadata, const std::string& path) {
  const UniqueFd fd = open_regular_file(path);
  std::array<std::byte, 512> start{};
  const size_t size = read_fully(fd.get(), start).value_or(0);
  const std::string_view text = as_text(Bytes(start).first(size));
  const std::string_view model = field_of(text, "model name");
  metadata.cpu_description = join(split(model, ' '), " ");
  if (const std::string_view vendor = field_of(text, "vendor_id"); !vendor.empty()) {
    metadata.cpu_id = fmt::format("{},{},{},{}", vendor, field_of(text, "cpu family"),
                                  field_of(text, "model"), field_of(text, "stepping"));
  }
}

std::vector<int> cpus_in(std::string_view list) {
  return parse_cpu_list(list).value_or(std::vector<int>());
}

template <typename T>
T number_in(const std::string& path, T otherwise) {
  return parse_integer<T>(read_line(path)).value_or(otherwise);
}

// CPUs that share a socket, a die, a core or a cache.
struct Siblings {
  std::string list;
  std::vector<int> cpus;
  std::string folder;  // of the first of them
};

class CpuFolders {
 public:
  explicit CpuFolders(const std::string& sysfs)
      : path_(sysfs + "/devices/system/cpu"),
        present_(cpus_in(read_line(path_ + "/present"))),
        online_(cpus_in(read_line(path_ + "/online"))) {}

  void describe(perfdata::Metadata& metadata) const {
    if (present_.empty() || online_.empty()) return;
    metadata.cpu_counts = {.available = static_cast<uint32_t>(present_.back() + 1),
                           .online = static_cast<uint32_t>(online_.size())};
    perfdata::CpuTopology topology;
    topology.cpus.resize(metadata.cpu_counts->available);
    using Cpu = perfdata::CpuTopology::Cpu;
    topology.sockets = level("core_siblings_list", "physical_package_id", &Cpu::socket, topology);
    topology.dies = level("die_cpus_list", "die_id", &Cpu::die, topology);
    topology.cores = level("thread_siblings_list", "core_id", &Cpu::core, topology);
    metadata.cpu_topology = std::move(topology);
    metadata.caches = caches();
  }

 private:
  // One CPU speaks for all its siblings, which saves thousands of reads on a large machine.
  std::vector<Siblings> siblings(std::string_view part, std::string_view list_file) const {
    std::vector<Siblings> sets;
    std::set<int> covered;
    for (const int cpu : online_) {
      if (covered.contains(cpu)) continue;
      Siblings set{.folder = fmt::format("{}/cpu{}/{}/", path_, cpu, part)};
      set.list = read_line(set.folder + std::string(list_file));
      set.cpus = cpus_in(set.list);
      covered.insert(set.cpus.begin(), set.cpus.end());
      if (!set.cpus.empty()) sets.push_back(std::move(set));
    }
    return sets;
  }

  // Sets each CPU's id at one level of the topology, and returns that level's lists.
  std::vector<std::string> level(std::string_view list_file, const char* id_file,
                                 int32_t perfdata::CpuTopology::Cpu::* field,
                                 perfdata::CpuTopology& topology) const {
    std::vector<std::string> lists;
    for (const Siblings& set : siblings("topology", list_file)) {
      lists.push_back(set.list);
      const auto id = number_in<int32_t>(set.folder + id_file, -1);
      for (const int cpu : set.cpus) {
        if (cpu <= present_.back()) topology.cpus[static_cast<size_t>(cpu)].*field = id;
      }
    }
    return lists;
  }

  std::vector<perfdata::CpuCache> caches() const {
    std::vector<perfdata::CpuCache> caches;
    for (const std::string& index :
         list_directory(fmt::format("{}/cpu{}/cache", path_, online_.front()))) {
      if (!index.starts_with("index")) continue;
      for (const Siblings& set : siblings("cache/" + index, "shared_cpu_list")) {
        const auto number = [&](const char* file) { return number_in(set.folder + file, 0U); };
        caches.push_back({.level = number("level"),
                          .line_size = number("coherency_line_size"),
                          .sets = number("number_of_sets"),
                          .ways = number("ways_of_associativity"),
                          .type = read_line(set.folder + "type"),
                          .size = read_line(set.folder + "size"),
                          .cpus = set.list});
      }
    }
    std::ranges::stable_sort(caches, {}, [](const perfdata::CpuCache& cache) {
      return std::pair(cache.level, cpus_in(cache.cpus).front());
    });
    return caches;
  }

  std::string path_;
  std::vector<int> present_;
  std::vector<int> online_;
};

perfdata::MemoryTopology::Node memory_blocks_of(uint32_t node, const std::string& folder) {
  perfdata::MemoryTopology::Node blocks{.node = node};
  for (const std::string& entry : list_directory(folder)) {
    std::string_view name = entry;
    const auto block =
        consume_prefix(name, "memory") ? parse_integer<uint32_t>(name) : std::nullopt;
    if (!block) continue;
    blocks.block_count = std::max(blocks.block_count, uint64_t{*block} + 1);
    blocks.words.resize(align_up(blocks.block_count, 64) / 64);
    blocks.words[*block / 64] |= uint64_t{1} << (*block % 64);
  }
  return blocks;
}

void describe_nodes(perfdata::Metadata& metadata, const std::string& sysfs) {
  const std::string system = sysfs + "/devices/system/";
  const auto block_size = parse_hex(read_line(system + "memory/block_size_bytes"));
  if (block_size) metadata.memory_topology = {.block_size = *block_size};
  for (const int number : cpus_in(read_line(system + "node/online"))) {
    const auto node = static_cast<uint32_t>(number);
    const std::string folder = fmt::format("{}node/node{}", system, node);
    const std::string meminfo = try_read_file(folder + "/meminfo").value_or("");
    metadata.numa_nodes.push_back(
        {.node = node,
         .total_kb = kilobytes_of(meminfo, fmt::format("Node {} MemTotal", node)),
         .free_kb = kilobytes_of(meminfo, fmt::format("Node {} MemFree", node)),
         .cpus = read_line(folder + "/cpulist")});
    if (metadata.memory_topology) {
      metadata.memory_topology->nodes.push_back(memory_blocks_of(node, folder));
    }
  }
}

void describe_pmus(perfdata::Metadata& metadata, const std::string& sysfs) {
  for (const events::Pmu& pmu : events::read_pmus(sysfs)) {
    metadata.pmu_mappings.push_back({.type = pmu.type, .name = pmu.name});
    if (pmu.is_hybrid) metadata.hybrid_pmus.push_back({.name = pmu.name, .cpus = pmu.cpus});
    std::vector<perfdata::PmuCapability> capabilities;
    for (const std::string& name : list_directory(pmu.folder + "/caps")) {
      capabilities.push_back({.name = name, .value = read_line(pmu.folder + "/caps/" + name)});
    }
    if (pmu.name == "cpu") {
      metadata.cpu_pmu_capabilities = std::move(capabilities);
    } else if (!capabilities.empty()) {
      metadata.pmu_capabilities.push_back({pmu.name, std::move(capabilities)});
    }
  }
}

}  // namespace

void describe_this_machine(perfdata::Metadata& metadata, const std::string& root) {
  utsname names{};
  uname(&names);
  metadata.hostname = names.nodename;
  metadata.os_release = names.release;
  metadata.arch = names.machine;
  describe_processor(metadata, root + "/proc/cpuinfo");
  if (const auto meminfo = try_read_file(root + "/proc/meminfo")) {
    metadata.total_memory_kb = kilobytes_of(*meminfo, "MemTotal");
  }
  const std::string sysfs = root + "/sys";
  CpuFolders(sysfs).describe(metadata);
  describe_nodes(metadata, sysfs);
  describe_pmus(metadata, sysfs);
}

}  // namespace kvmprof::record
