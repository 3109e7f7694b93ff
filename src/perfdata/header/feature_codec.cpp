#include "header/feature_codec.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/perfdata/format/fields.h"

#include "extensions/envelope.h"
#include "format/record_builder.h"

namespace kvmprof::perfdata {
namespace {

struct GroupDescription {
  std::string name;
  uint32_t leader = 0;
  uint32_t size = 0;
};

}  // namespace

template <>
constexpr auto kFields<GroupDescription> =
    [](auto& io, auto& it) { io(it.name, it.leader, it.size); };
template <>
constexpr auto kFields<CpuCounts> = [](auto& io, auto& it) { io(it.available, it.online); };
template <>
constexpr auto kFields<NumaNode> =
    [](auto& io, auto& it) { io(it.node, it.total_kb, it.free_kb, it.cpus); };
template <>
constexpr auto kFields<PmuMapping> = [](auto& io, auto& it) { io(it.type, it.name); };
template <>
constexpr auto kFields<CpuCache> = [](auto& io, auto& it) {
  io(it.level, it.line_size, it.sets, it.ways, it.type, it.size, it.cpus);
};
template <>
constexpr auto kFields<TimeSpan> = [](auto& io, auto& it) { io(it.first, it.last); };
template <>
constexpr auto kFields<Compression> =
    [](auto& io, auto& it) { io(it.version, it.algorithm, it.level, it.ratio, it.buffer_size); };
template <>
constexpr auto kFields<ClockData> =
    [](auto& io, auto& it) { io(it.version, it.clock_id, it.wall_ns, it.clock_ns); };
template <>
constexpr auto kFields<HybridPmu> = [](auto& io, auto& it) { io(it.name, it.cpus); };
template <>
constexpr auto kFields<PmuCapability> = [](auto& io, auto& it) { io(it.name, it.value); };
template <>
constexpr auto kFields<PmuCapabilities> = [](auto& io, auto& it) { io(it.capabilities, it.pmu); };

namespace {

constexpr std::string_view kAnonymousGroup = "{anon_group}";
constexpr uint16_t kBuildIdHasSize = 0x8000;
constexpr size_t kBuildIdPathAlignment = 64;
constexpr uint32_t kCachesVersion = 1;
constexpr uint64_t kMemoryTopologyVersion = 1;

// Calls `visit` for each feature that is just one member of Metadata, field after field.
void for_each_plain_feature(auto& metadata, const auto& visit) {
  visit(Feature::Hostname, metadata.hostname);
  visit(Feature::OsRelease, metadata.os_release);
  visit(Feature::Version, metadata.version);
  visit(Feature::Arch, metadata.arch);
  visit(Feature::CpuCounts, metadata.cpu_counts);
  visit(Feature::CpuDescription, metadata.cpu_description);
  visit(Feature::CpuId, metadata.cpu_id);
  visit(Feature::TotalMemory, metadata.total_memory_kb);
  visit(Feature::CommandLine, metadata.command_line);
  visit(Feature::NumaTopology, metadata.numa_nodes);
  visit(Feature::PmuMappings, metadata.pmu_mappings);
  visit(Feature::SampleTimes, metadata.sample_times);
  visit(Feature::ClockResolution, metadata.clock_resolution_ns);
  visit(Feature::DirectoryFormat, metadata.directory_version);
  visit(Feature::Compression, metadata.compression);
  visit(Feature::CpuPmuCapabilities, metadata.cpu_pmu_capabilities);
  visit(Feature::ClockData, metadata.clock_data);
  visit(Feature::HybridTopology, metadata.hybrid_pmus);
  visit(Feature::PmuCapabilities, metadata.pmu_capabilities);
}

void put(ByteBuffer& out, const auto&... fields) {
  FieldWriter(out, Dialect::PerfHeader)(fields...);
}
void get(ByteReader& in, auto&... fields) { FieldReader(in, Dialect::PerfHeader)(fields...); }

template <typename T>
void encode_member(const T& member, ByteBuffer& out) {
  if (!member.empty()) put(out, member);
}

template <typename T>
void encode_member(const std::optional<T>& member, ByteBuffer& out) {
  if (member) put(out, *member);
}

template <typename T>
void decode_member(ByteReader& in, T& member) {
  T value{};
  get(in, value);
  if (in.ok()) member = std::move(value);
}

template <typename T>
void decode_member(ByteReader& in, std::optional<T>& member) {
  decode_member(in, member.emplace());
  if (!in.ok()) member.reset();
}

void encode_event_descriptions(const std::vector<Event>& events, ByteBuffer& out) {
  ByteWriter writer(out);
  put(out, static_cast<uint32_t>(events.size()), uint32_t{sizeof(Attr)});
  for (const Event& event : events) {
    encode_attr(event.attr, writer);
    put(out, static_cast<uint32_t>(event.ids.size()), event.name);
    for (const uint64_t id : event.ids) writer.u64(id);
  }
}

void decode_event_descriptions(ByteReader& in, std::vector<Event>& events) {
  const size_t count = std::min<size_t>(in.u32(), events.size());
  const uint32_t attr_size = in.u32();
  for (Event& event : std::span(events).first(count)) {
    in.skip(attr_size);
    const uint64_t id_count = in.u32();
    std::string name;
    get(in, name);
    std::vector<uint64_t> ids(in.checked_count(id_count, 8));
    for (uint64_t& id : ids) id = in.u64();
    if (!in.ok()) return;
    if (event.name.empty()) event.name = std::move(name);
    // The record of an attr in a pipe has room for only some 8000 ids.
    if (ids.size() > event.ids.size()) event.ids = std::move(ids);
  }
}

std::vector<GroupDescription> groups_of(const std::vector<Event>& events) {
  std::vector<GroupDescription> groups;
  for (uint32_t index = 0; index < events.size(); ++index) {
    const Event& event = events[index];
    if (event.group_size < 2) continue;
    groups.push_back({event.group_name.empty() ? std::string(kAnonymousGroup) : event.group_name,
                      index, static_cast<uint32_t>(event.group_size)});
  }
  return groups;
}

void decode_groups(ByteReader& in, std::vector<Event>& events) {
  std::vector<GroupDescription> groups;
  decode_member(in, groups);
  size_t first_free = 0;
  for (GroupDescription& group : groups) {
    const size_t end = size_t{group.leader} + group.size;
    if (group.leader < first_free || group.size == 0 || end > events.size()) {
      in.fail();
      return;
    }
    for (size_t member = group.leader; member < end; ++member) events[member].leader = group.leader;
    events[group.leader].group_size = group.size;
    if (group.name != kAnonymousGroup) events[group.leader].group_name = std::move(group.name);
    first_free = end;
  }
}

void encode_cpu_topology(const CpuTopology& topology, ByteBuffer& out) {
  put(out, topology.sockets, topology.cores);
  for (const CpuTopology::Cpu& cpu : topology.cpus) put(out, cpu.core, cpu.socket);
  if (topology.dies.empty()) return;
  put(out, topology.dies);
  for (const CpuTopology::Cpu& cpu : topology.cpus) put(out, cpu.die);
}

// The section has grown twice, and only its size tells how far. A pipe may have padded it.
void decode_cpu_topology(ByteReader& in, Metadata& metadata) {
  CpuTopology topology;
  get(in, topology.sockets, topology.cores);
  if (in.remaining() >= 8 && metadata.cpu_counts) {
    topology.cpus.resize(in.checked_count(metadata.cpu_counts->available, 8));
    for (CpuTopology::Cpu& cpu : topology.cpus) get(in, cpu.core, cpu.socket);
    if (in.remaining() >= 8) {
      get(in, topology.dies);
      for (CpuTopology::Cpu& cpu : topology.cpus) get(in, cpu.die);
    }
  }
  if (in.ok()) metadata.cpu_topology = std::move(topology);
}

void encode_memory_topology(const MemoryTopology& memory, ByteBuffer& out) {
  put(out, kMemoryTopologyVersion, memory.block_size, uint64_t{memory.nodes.size()});
  for (const MemoryTopology::Node& node : memory.nodes) {
    // The bitmap repeats the count.
    put(out, node.node, node.block_count, node.block_count);
    for (size_t word = 0; word * 64 < node.block_count; ++word) {
      put(out, word < node.words.size() ? node.words[word] : 0);
    }
  }
}

void decode_memory_topology(ByteReader& in, Metadata& metadata) {
  if (in.u64() != kMemoryTopologyVersion) in.fail();
  MemoryTopology memory{.block_size = in.u64()};
  memory.nodes.resize(in.checked_count(in.u64(), 24));
  for (MemoryTopology::Node& node : memory.nodes) {
    get(in, node.node, node.block_count, node.block_count);
    const uint64_t words = (node.block_count / 64) + (node.block_count % 64 == 0 ? 0 : 1);
    node.words.resize(in.checked_count(words, 8));
    for (uint64_t& word : node.words) word = in.u64();
  }
  if (in.ok()) metadata.memory_topology = std::move(memory);
}

void decode_build_ids(ByteReader& in, Metadata& metadata) {
  while (!in.at_end()) {
    const std::optional<Record> entry = take_record(in);
    if (!entry || !decode_build_id(*entry, metadata)) in.fail();
  }
}

// perf opens such a recording in its view of branches, which does not suit a stack of calls.
bool samples_branches(const Attr& attr) {
  const bool is_stack = attr.samples(PERF_SAMPLE_CALLCHAIN) &&
                        (attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK) != 0;
  return attr.samples(PERF_SAMPLE_BRANCH_STACK) && !is_stack;
}

ByteBuffer encode_feature(Feature feature, const Metadata& metadata) {
  ByteBuffer out;
  switch (feature) {
    case Feature::TracingData:
      ByteWriter(out).bytes(metadata.tracing_data);
      break;
    case Feature::BuildIds:
      for (const BuildIdEntry& entry : metadata.build_ids) encode_build_id(entry, {}, out);
      break;
    case Feature::EventDescriptions:
      encode_event_descriptions(metadata.events, out);
      break;
    case Feature::Groups:
      encode_member(groups_of(metadata.events), out);
      break;
    case Feature::CpuTopology:
      if (metadata.cpu_topology) encode_cpu_topology(*metadata.cpu_topology, out);
      break;
    case Feature::Caches:
      if (!metadata.caches.empty()) put(out, kCachesVersion, metadata.caches);
      break;
    case Feature::MemoryTopology:
      if (metadata.memory_topology) encode_memory_topology(*metadata.memory_topology, out);
      break;
    default:
      for_each_plain_feature(metadata, [&](Feature candidate, const auto& member) {
        if (candidate == feature) encode_member(member, out);
      });
  }
  return out;
}

}  // namespace

std::vector<FeatureSection> encode_features(const Metadata& metadata) {
  std::vector<FeatureSection> sections;
  for (uint64_t bit = 0; bit < kFeatureCount; ++bit) {
    const auto feature = static_cast<Feature>(bit);
    ByteBuffer bytes = encode_feature(feature, metadata);
    const bool is_a_mark = feature == Feature::BranchStack &&
                           std::ranges::any_of(metadata.events, samples_branches, &Event::attr);
    if (!bytes.empty() || is_a_mark) sections.push_back({feature, std::move(bytes)});
  }
  return sections;
}

bool decode_feature(Feature feature, ByteReader section, Metadata& metadata) {
  switch (feature) {
    case Feature::TracingData:
      ByteWriter(metadata.tracing_data).bytes(section.rest());
      break;
    case Feature::BuildIds:
      decode_build_ids(section, metadata);
      break;
    case Feature::EventDescriptions:
      decode_event_descriptions(section, metadata.events);
      break;
    case Feature::Groups:
      decode_groups(section, metadata.events);
      break;
    case Feature::CpuTopology:
      decode_cpu_topology(section, metadata);
      break;
    case Feature::Caches:
      if (section.u32() != kCachesVersion) return false;
      decode_member(section, metadata.caches);
      break;
    case Feature::MemoryTopology:
      decode_memory_topology(section, metadata);
      break;
    case Feature::SampleTimes:
      decode_member(section, metadata.sample_times);
      // perf writes zeros unless it made a pass for build ids, which newer ones do not by default.
      if (metadata.sample_times && metadata.sample_times->last == 0) metadata.sample_times.reset();
      break;
    default:
      for_each_plain_feature(metadata, [&](Feature candidate, auto& member) {
        if (candidate == feature) decode_member(section, member);
      });
  }
  return section.ok();
}

void encode_build_id(const BuildIdEntry& entry, RecordType type, ByteBuffer& out) {
  RecordBuilder record(out, type, kBuildIdHasSize | static_cast<uint16_t>(entry.mode));
  record.i32(entry.machine);
  record.bytes(entry.build_id.padded_bytes());
  record.u8(static_cast<uint8_t>(entry.build_id.bytes().size()));
  record.zeros(3);
  record.c_string(entry.path, kBuildIdPathAlignment);
  record.finish();
}

bool decode_build_id(const Record& record, Metadata& metadata) {
  ByteReader in(record.body, metadata.order);
  BuildIdEntry entry{.machine = in.i32(), .mode = record.mode()};
  ByteReader id = in.take(BuildId::kMaxSize);
  const uint8_t size = in.u8();
  in.skip(3);
  entry.build_id = BuildId((record.misc & kBuildIdHasSize) != 0 ? id.bytes(size) : id.rest());
  entry.path = in.padded_string(in.remaining());
  if (in.ok()) metadata.build_ids.push_back(std::move(entry));
  return in.ok();
}

void encode_inline_feature(const FeatureSection& section, ByteBuffer& out) {
  ByteBuffer payload;
  FieldWriter(payload, Dialect::Extension)(section.feature, std::string(as_text(section.bytes)));
  write_envelopes(kFeatureKind, 0, payload, out);
}

std::optional<FeatureSection> decode_inline_feature(ByteReader payload) {
  FeatureSection section;
  std::string bytes;
  FieldReader(payload, Dialect::Extension)(section.feature, bytes);
  if (!payload.ok()) return std::nullopt;
  ByteWriter(section.bytes).bytes(as_bytes(bytes));
  return section;
}

}  // namespace kvmprof::perfdata
