#include "kvmprof/perfdata/extensions/extension.h"

#include "extensions/envelope.h"

namespace kvmprof::perfdata {

// The field lists are the file format: add fields only at the end, and to docs/file-format.md too.
template <>
constexpr auto kFields<VmDescription::Vcpu> = [](auto& io, auto& it) { io(it.index, it.tid); };
template <>
constexpr auto kFields<VmDescription::Disk> = [](auto& io, auto& it) { io(it.path, it.format); };
template <>
constexpr auto kFields<VmDescription::Helper> = [](auto& io, auto& it) { io(it.pid); };
template <>
constexpr auto kFields<VmDescription> =
    [](auto& io, auto& it) { io(it.pid, it.name, it.uuid, it.vcpus, it.disks, it.helpers); };
template <>
constexpr auto kFields<Inode> =
    [](auto& io, auto& it) { io(it.major, it.minor, it.number, it.generation); };
template <>
constexpr auto kFields<FileIdentity> =
    [](auto& io, auto& it) { io(it.machine, it.path, it.inode, it.build_id); };
template <>
constexpr auto kFields<GuestSymbolFiles> =
    [](auto& io, auto& it) { io(it.machine, it.origin, it.build_id, it.kallsyms, it.modules); };
template <>
constexpr auto kFields<GuestCodeEnd> = [](auto& io, auto& it) { io(it.machine, it.start, it.end); };
template <>
constexpr auto kFields<GuestStackMethod> = [](auto& io, auto& it) { io(it.machine, it.method); };
template <>
constexpr auto kFields<GuestTask> = [](auto& io, auto& it) {
  io(it.machine, it.vcpu_tid, it.pid, it.tid, it.comm, it.mm, it.cgroup, it.state, it.switches,
     it.goes_on, it.turn);
};
template <>
constexpr auto kFields<GuestMap> = [](auto& io, auto& it) {
  io(it.machine, it.mm, it.start, it.end, it.file_offset, it.path, it.file_size, it.build_id,
     it.file, it.outer_path);
};
template <>
constexpr auto kFields<GuestMmEnd> = [](auto& io, auto& it) { io(it.machine, it.mm); };
template <>
constexpr auto kFields<Heartbeat::Vcpu> =
    [](auto& io, auto& it) { io(it.machine, it.index, it.tid); };
template <>
constexpr auto kFields<Heartbeat> = [](auto& io, auto& it) { io(it.halted); };
template <>
constexpr auto kFields<FullRing> = [](auto& io, auto& it) { io(it.cpu, it.until); };
template <>
constexpr auto kFields<RecordingLabel> = [](auto& io, auto& it) { io(it.key, it.value); };
template <>
constexpr auto kFields<RecordingTraits> =
    [](auto& io, auto& it) { io(it.looks_into_guests, it.wall_lead, it.labels); };
template <>
constexpr auto kFields<GuestSymbolTable> = [](auto& io, auto& it) { io(it.number, it.kallsyms); };
template <>
constexpr auto kFields<GuestFileExcerpt> =
    [](auto& io, auto& it) { io(it.machine, it.file, it.image); };
template <>
constexpr auto kFields<GuestFileCode> =
    [](auto& io, auto& it) { io(it.machine, it.file, it.offset, it.code); };
template <>
constexpr auto kFields<GuestJitNames> =
    [](auto& io, auto& it) { io(it.machine, it.mm, it.replaces, it.lines, it.read_at); };
template <>
constexpr auto kFields<GuestGeneratedCode> =
    [](auto& io, auto& it) { io(it.machine, it.mm, it.address, it.code); };
template <>
constexpr auto kFields<GuestLook> =
    [](auto& io, auto& it) { io(it.machine, it.period, it.moved, it.ends_all); };
template <>
constexpr auto kFields<CpuTaken> =
    [](auto& io, auto& it) { io(it.vcpu_tid, it.cpu, it.by, it.pid, it.name); };
template <>
constexpr auto kFields<VcpuHeld> = [](auto& io, auto& it) { io(it.vcpu_tid); };
template <>
constexpr auto kFields<VmCounters::Quota> = [](auto& io, auto& it) {
  io(it.cgroup, it.allowed, it.period, it.throttled, it.throttled_periods, it.vcpu_tids);
};
template <>
constexpr auto kFields<VmCounters::Vcpu> =
    [](auto& io, auto& it) { io(it.index, it.tid, it.ran, it.in_guest, it.waited); };
template <>
constexpr auto kFields<VmCounters> = [](auto& io, auto& it) {
  io(it.machine, it.minor_faults, it.major_faults, it.swapped, it.quotas, it.vcpus);
};
template <>
constexpr auto kFields<GuestResources::Entry> =
    [](auto& io, auto& it) { io(it.first, it.last, it.name); };
template <>
constexpr auto kFields<GuestResources> =
    [](auto& io, auto& it) { io(it.machine, it.ports, it.memory); };
template <>
constexpr auto kFields<JitNames::Entry> =
    [](auto& io, auto& it) { io(it.start, it.end, it.earliest, it.latest, it.name); };
template <>
constexpr auto kFields<JitNames> = [](auto& io, auto& it) {
  io(it.pid, it.parent, it.time, it.wall_lead, it.started, it.skips_lines, it.is_from_dump,
     it.entries);
};
template <>
constexpr auto kFields<HostKernelSymbols> =
    [](auto& io, auto& it) { io(it.build_id, it.kallsyms); };

namespace {

constexpr size_t kFirstKind = kFeatureKind + 1;

template <size_t Index = 0>
std::optional<Extension> empty_extension(uint16_t kind) {
  if constexpr (Index == std::variant_size_v<Extension>) {
    return std::nullopt;
  } else {
    if (kind == kFirstKind + Index) return Extension(std::in_place_index<Index>);
    return empty_extension<Index + 1>(kind);
  }
}

template <typename Kind>
std::optional<Kind> decode_only(const Record& record, std::endian order) {
  const auto envelope =
      record.type == RecordType::Extension ? open_envelope(record.body, order) : std::nullopt;
  if (!envelope || envelope->kind != kFirstKind + Extension(Kind()).index()) return std::nullopt;
  std::optional<Extension> extension = decode_extension(record, order);
  return extension ? std::optional(std::get<Kind>(std::move(*extension))) : std::nullopt;
}

}  // namespace

bool is_known_kind(uint16_t kind) { return kind < kFirstKind + std::variant_size_v<Extension>; }

uint64_t expanded_text_size(const Envelope& envelope, std::endian order) {
  uint64_t size = 0;
  ByteReader payload(envelope.payload, order);
  FieldReader fields(payload, Dialect::Extension, &size);
  if (std::optional<Extension> extension = empty_extension(envelope.kind)) {
    std::visit(fields, *extension);
  } else {
    uint8_t feature = 0;
    std::string section;
    fields(feature, section);
  }
  return size;
}

void encode_extension(const Extension& extension, uint64_t time, ByteBuffer& out) {
  ByteBuffer payload;
  std::visit(FieldWriter(payload, Dialect::Extension), extension);
  write_envelopes(static_cast<uint16_t>(kFirstKind + extension.index()), time, payload, out);
}

std::optional<Extension> decode_extension(const Record& record, std::endian order) {
  const std::optional<Envelope> envelope = open_envelope(record.body, order);
  if (!envelope || envelope->payload.empty()) return std::nullopt;
  std::optional<Extension> extension = empty_extension(envelope->kind);
  ByteReader payload(envelope->payload, order);
  if (extension) std::visit(FieldReader(payload, Dialect::Extension), *extension);
  if (!payload.ok()) extension.reset();
  return extension;
}

std::optional<RecordingTraits> decode_traits(const Record& record, std::endian order) {
  return decode_only<RecordingTraits>(record, order);
}

std::optional<JitNames> decode_jit_names(const Record& record, std::endian order) {
  return decode_only<JitNames>(record, order);
}

}  // namespace kvmprof::perfdata
