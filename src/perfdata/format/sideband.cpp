#include "kvmprof/perfdata/format/sideband.h"

#include <algorithm>
#include <span>

#include "format/record_builder.h"
#include "format/sample_layout.h"

namespace kvmprof::perfdata {
namespace {

constexpr size_t kBuildIdPadding = 3;

bool has(const Record& record, unsigned bit) { return (record.misc & bit) != 0; }

uint16_t misc_of(CpuMode mode, unsigned bits) {
  return static_cast<uint16_t>(static_cast<unsigned>(mode) | bits);
}

std::string_view take_name(ByteReader& in) { return in.padded_string(in.remaining()); }

MmapRecord decode_mmap(const Record& record, ByteReader& in) {
  MmapRecord map{.mode = record.mode(),
                 .pid = in.i32(),
                 .tid = in.i32(),
                 .start = in.u64(),
                 .size = in.u64(),
                 .file_offset = in.u64(),
                 .executable = !has(record, PERF_RECORD_MISC_MMAP_DATA),
                 .is_mmap2 = record.type == RecordType::Mmap2};
  if (map.is_mmap2) {
    if (has(record, PERF_RECORD_MISC_MMAP_BUILD_ID)) {
      const uint8_t size = in.u8();
      in.skip(kBuildIdPadding);
      map.build_id = BuildId(in.take(BuildId::kMaxSize).bytes(size));
    } else {
      map.inode = {in.u32(), in.u32(), in.u64(), in.u64()};
    }
    map.protection = in.u32();
    map.flags = in.u32();
  }
  map.path = take_name(in);
  return map;
}

SwitchRecord decode_switch(const Record& record, ByteReader& in) {
  SwitchRecord change{.out = has(record, PERF_RECORD_MISC_SWITCH_OUT),
                      .preempted = has(record, PERF_RECORD_MISC_SWITCH_OUT_PREEMPT),
                      .cpu_wide = record.type == RecordType::SwitchCpuWide};
  if (change.cpu_wide) {
    change.other_pid = in.i32();
    change.other_tid = in.i32();
  }
  return change;
}

NamespacesRecord decode_namespaces(ByteReader& in) {
  NamespacesRecord spaces{.pid = in.i32(), .tid = in.i32()};
  spaces.count = std::min<uint64_t>(in.u64(), spaces.links.size());
  for (auto& link : std::span(spaces.links).first(spaces.count)) link = {in.u64(), in.u64()};
  return spaces;
}

decltype(Sideband::what) decode_body(const Record& record, ByteReader& in) {
  switch (record.type) {
    case RecordType::Mmap:
    case RecordType::Mmap2:
      return decode_mmap(record, in);
    case RecordType::Comm:
      return CommRecord{in.i32(), in.i32(), has(record, PERF_RECORD_MISC_COMM_EXEC), take_name(in)};
    case RecordType::Fork:
    case RecordType::Exit:
      return TaskRecord{.exit = record.type == RecordType::Exit,
                        .pid = in.i32(),
                        .parent_pid = in.i32(),
                        .tid = in.i32(),
                        .parent_tid = in.i32(),
                        .time = in.u64(),
                        .already_running = has(record, PERF_RECORD_MISC_FORK_EXEC)};
    case RecordType::Lost:
      return LostRecord{.id = in.u64(), .count = in.u64()};
    case RecordType::LostSamples:
      return LostRecord{.only_samples = true, .count = in.u64()};
    case RecordType::Switch:
    case RecordType::SwitchCpuWide:
      return decode_switch(record, in);
    case RecordType::Ksymbol:
      return KsymbolRecord{.start = in.u64(),
                           .size = in.u32(),
                           .kind = in.u16(),
                           .removed = (in.u16() & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER) != 0,
                           .name = take_name(in)};
    case RecordType::Cgroup:
      return CgroupRecord{.id = in.u64(), .path = take_name(in)};
    case RecordType::Namespaces:
      return decode_namespaces(in);
    default:
      in.fail();
      return {};
  }
}

RecordBuilder encode_body(const MmapRecord& map, ByteBuffer& out) {
  const bool with_build_id = map.is_mmap2 && !map.build_id.empty();
  RecordBuilder record(out, map.is_mmap2 ? RecordType::Mmap2 : RecordType::Mmap,
                       misc_of(map.mode, (map.executable ? 0 : PERF_RECORD_MISC_MMAP_DATA) |
                                             (with_build_id ? PERF_RECORD_MISC_MMAP_BUILD_ID : 0)));
  record.fields(map.pid, map.tid, map.start, map.size, map.file_offset);
  if (with_build_id) {
    record.u8(static_cast<uint8_t>(map.build_id.bytes().size()));
    record.zeros(kBuildIdPadding);
    record.bytes(map.build_id.padded_bytes());
  } else if (map.is_mmap2) {
    record.fields(map.inode.major, map.inode.minor, map.inode.number, map.inode.generation);
  }
  if (map.is_mmap2) record.fields(map.protection, map.flags);
  record.c_string(map.path, 8);
  return record;
}

RecordBuilder encode_body(const CommRecord& comm, ByteBuffer& out) {
  RecordBuilder record(out, RecordType::Comm, comm.exec ? PERF_RECORD_MISC_COMM_EXEC : 0);
  record.fields(comm.pid, comm.tid);
  record.c_string(comm.name, 8);
  return record;
}

RecordBuilder encode_body(const TaskRecord& task, ByteBuffer& out) {
  RecordBuilder record(out, task.exit ? RecordType::Exit : RecordType::Fork,
                       task.already_running ? PERF_RECORD_MISC_FORK_EXEC : 0);
  record.fields(task.pid, task.parent_pid, task.tid, task.parent_tid, task.time);
  return record;
}

RecordBuilder encode_body(const LostRecord& lost, ByteBuffer& out) {
  RecordBuilder record(out, lost.only_samples ? RecordType::LostSamples : RecordType::Lost);
  if (!lost.only_samples) record.u64(lost.id);
  record.u64(lost.count);
  return record;
}

RecordBuilder encode_body(const SwitchRecord& change, ByteBuffer& out) {
  RecordBuilder record(
      out, change.cpu_wide ? RecordType::SwitchCpuWide : RecordType::Switch,
      misc_of(CpuMode::Unknown, (change.out ? PERF_RECORD_MISC_SWITCH_OUT : 0) |
                                    (change.preempted ? PERF_RECORD_MISC_SWITCH_OUT_PREEMPT : 0)));
  if (change.cpu_wide) record.fields(change.other_pid, change.other_tid);
  return record;
}

RecordBuilder encode_body(const KsymbolRecord& symbol, ByteBuffer& out) {
  RecordBuilder record(out, RecordType::Ksymbol);
  record.fields(symbol.start, symbol.size, symbol.kind);
  record.u16(symbol.removed ? PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER : 0);
  record.c_string(symbol.name, 8);
  return record;
}

RecordBuilder encode_body(const CgroupRecord& cgroup, ByteBuffer& out) {
  RecordBuilder record(out, RecordType::Cgroup);
  record.u64(cgroup.id);
  record.c_string(cgroup.path, 8);
  return record;
}

RecordBuilder encode_body(const NamespacesRecord& spaces, ByteBuffer& out) {
  RecordBuilder record(out, RecordType::Namespaces);
  record.fields(spaces.pid, spaces.tid, uint64_t{spaces.count});
  for (const auto& [device, inode] : std::span(spaces.links).first(spaces.count))
    record.fields(device, inode);
  return record;
}

}  // namespace

bool is_sideband(RecordType type) {
  switch (type) {
    case RecordType::Mmap:
    case RecordType::Mmap2:
    case RecordType::Comm:
    case RecordType::Fork:
    case RecordType::Exit:
    case RecordType::Lost:
    case RecordType::LostSamples:
    case RecordType::Switch:
    case RecordType::SwitchCpuWide:
    case RecordType::Ksymbol:
    case RecordType::Cgroup:
    case RecordType::Namespaces:
      return true;
    default:
      return false;
  }
}

std::optional<Sideband> decode_sideband(const Record& record, const Attr& attr, std::endian order) {
  ByteReader body(record.body, order);
  ByteReader trailer = trailer_of(body, attr);
  Sideband sideband{.what = decode_body(record, body)};
  read_trailer(trailer, attr, sideband.id);
  if (!body.ok() || !trailer.ok()) return std::nullopt;
  return sideband;
}

void encode_sideband(const Sideband& sideband, const Attr& attr, ByteBuffer& out) {
  RecordBuilder record =
      std::visit([&](const auto& what) { return encode_body(what, out); }, sideband.what);
  if (attr.has(AttrFlag::SampleIdAll)) {
    write_thread_and_time(record, attr, sideband.id);
    write_ids_and_cpu(record, attr, sideband.id);
    if (attr.samples(PERF_SAMPLE_IDENTIFIER)) record.u64(sideband.id.id);
  }
  record.finish();
}

}  // namespace kvmprof::perfdata
