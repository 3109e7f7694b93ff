// All that a recording says besides its records.
#pragma once

#include <bit>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/build_id.h"
#include "kvmprof/perfdata/format/attr.h"
#include "kvmprof/perfdata/format/perf_record.h"

namespace kvmprof::perfdata {

struct Event {
  Attr attr;
  std::string name;  // never empty: made from the attr when the file has none
  std::vector<uint64_t> ids;
  size_t leader = 0;       // its own index unless it follows another in a group
  size_t group_size = 1;   // on a leader: the members, itself included, which follow it directly
  std::string group_name;  // on a leader; empty for an anonymous group
  bool is_from_trace = false;  // in no file: its samples are made by decoding a hardware trace
};

struct BuildIdEntry {
  int32_t machine = kHostMachine;
  CpuMode mode = CpuMode::User;
  BuildId build_id;
  std::string path;
};

struct TimeSpan {
  uint64_t first = 0;
  uint64_t last = 0;
};

// The header's features, by their bit numbers.
enum class Feature : uint8_t {
  TracingData = 1,
  BuildIds = 2,
  Hostname = 3,
  OsRelease = 4,
  Version = 5,
  Arch = 6,
  CpuCounts = 7,
  CpuDescription = 8,
  CpuId = 9,
  TotalMemory = 10,
  CommandLine = 11,
  EventDescriptions = 12,
  CpuTopology = 13,
  NumaTopology = 14,
  BranchStack = 15,
  PmuMappings = 16,
  Groups = 17,
  Auxtrace = 18,
  Stat = 19,
  Caches = 20,
  SampleTimes = 21,
  MemoryTopology = 22,
  ClockResolution = 23,
  DirectoryFormat = 24,
  BpfPrograms = 25,
  BpfTypes = 26,
  Compression = 27,
  CpuPmuCapabilities = 28,
  ClockData = 29,
  HybridTopology = 30,
  PmuCapabilities = 31,
};

struct CpuCounts {
  uint32_t available = 0;  // the highest present CPU, plus one
  uint32_t online = 0;
};

struct CpuTopology {
  struct Cpu {
    int32_t core = -1;
    int32_t socket = -1;
    int32_t die = -1;
  };

  // Each string is a distinct list of siblings as sysfs gives it, such as "0-3".
  std::vector<std::string> sockets;
  std::vector<std::string> dies;  // may be empty
  std::vector<std::string> cores;
  std::vector<Cpu> cpus;  // one for each available CPU; none in old files
};

struct NumaNode {
  uint32_t node = 0;
  uint64_t total_kb = 0;
  uint64_t free_kb = 0;
  std::string cpus;
};

struct PmuMapping {
  uint32_t type = 0;
  std::string name;
};

// Each distinct cache appears once. The strings are as in sysfs.
struct CpuCache {
  uint32_t level = 0;
  uint32_t line_size = 0;
  uint32_t sets = 0;
  uint32_t ways = 0;
  std::string type;
  std::string size;
  std::string cpus;

  bool operator==(const CpuCache&) const = default;
};

struct MemoryTopology {
  struct Node {
    uint64_t node = 0;
    uint64_t block_count = 0;     // the highest block, plus one
    std::vector<uint64_t> words;  // a bit for each block of this node, lowest first
  };

  uint64_t block_size = 0;
  std::vector<Node> nodes;
};

struct Compression {
  uint32_t level = 0;
  uint32_t ratio = 0;
  uint32_t buffer_size = 0;  // no record expands to more than this
  uint32_t version = 0;
  uint32_t algorithm = 1;  // zstd
};

// One moment on both the wall clock and the clock of the samples.
struct ClockData {
  uint32_t clock_id = 0;
  uint64_t wall_ns = 0;
  uint64_t clock_ns = 0;
  uint32_t version = 1;
};

struct HybridPmu {
  std::string name;
  std::string cpus;
};

struct PmuCapability {
  std::string name;
  std::string value;
};

struct PmuCapabilities {
  std::string pmu;
  std::vector<PmuCapability> capabilities;
};

// What the reader learns about the file itself. Writer ignores it.
struct FileFacts {
  bool pipe_format = false;
  bool unfinished = false;
  int64_t modified = 0;                 // seconds since the epoch
  std::optional<uint32_t> modified_ns;  // within that second; none for a pipe
  uint64_t data_offset = 0;
  uint64_t data_size = 0;
  std::bitset<256> features;

  bool has(Feature feature) const { return features[static_cast<size_t>(feature)]; }
};

// From `record --label KEY=VALUE`.
struct RecordingLabel {
  std::string key;
  std::string value;

  auto operator<=>(const RecordingLabel&) const = default;
};

// What one of kvmprof's recordings holds, as an extension at its start tells.
struct RecordingTraits {
  bool looks_into_guests = false;  // and so may name guests' programs, which the header lacks
  // What the wall clock showed more than the samples' clock, modulo 2^64. Zero when unknown.
  uint64_t wall_lead = 0;
  std::vector<RecordingLabel> labels;  // a reader moves them to Metadata::labels
};

// Writer leaves out the features whose fields are empty.
struct Metadata {
  std::endian order = std::endian::native;
  FileFacts file;
  std::optional<RecordingTraits> traits;  // none in perf's recordings and the first release's
  // In the order of their keys, which are distinct and valid: see recording_labels.h. They travel
  // in the traits, so Writer ignores them.
  std::vector<RecordingLabel> labels;
  std::vector<Event> events;
  ByteBuffer tracing_data;  // see make_tracing_data()
  std::vector<BuildIdEntry> build_ids;
  std::string hostname;
  std::string os_release;
  std::string version;  // of the tool that recorded
  std::string arch;
  std::optional<CpuCounts> cpu_counts;
  std::string cpu_description;
  std::string cpu_id;
  std::optional<uint64_t> total_memory_kb;
  std::vector<std::string> command_line;
  std::optional<CpuTopology> cpu_topology;  // needs cpu_counts
  std::vector<NumaNode> numa_nodes;
  std::vector<PmuMapping> pmu_mappings;
  std::vector<CpuCache> caches;
  std::optional<TimeSpan> sample_times;
  std::optional<MemoryTopology> memory_topology;
  std::optional<uint64_t> clock_resolution_ns;  // this and clock_data go with `record -k`
  std::optional<ClockData> clock_data;
  std::optional<uint64_t> directory_version;
  std::optional<Compression> compression;           // Writer fills it in itself
  std::vector<PmuCapability> cpu_pmu_capabilities;  // of the PMU called "cpu"
  std::vector<HybridPmu> hybrid_pmus;
  std::vector<PmuCapabilities> pmu_capabilities;  // of the others

  // What to add to a sample's time to get the wall clock's, if the recording tells.
  std::optional<uint64_t> wall_lead() const {
    if (clock_data) return clock_data->wall_ns - clock_data->clock_ns;
    return traits && traits->wall_lead != 0 ? std::optional(traits->wall_lead) : std::nullopt;
  }
};

}  // namespace kvmprof::perfdata
