// The encoding of the structures that pass between the recorder and a probe.
#include "kvmprof/perfdata/format/fields.h"
#include "kvmprof/probe/protocol/probe_settings.h"
#include "kvmprof/probe/protocol/watch_report.h"

namespace kvmprof::perfdata {

template <>
constexpr auto kFields<Attr> = [](auto& io, auto& it) {
  io(it.type, it.size, it.config, it.period_or_frequency, it.sample_type, it.read_format, it.flags,
     it.wakeup, it.breakpoint_type, it.config1, it.config2, it.branch_sample_type,
     it.sample_regs_user, it.sample_stack_user, it.clock_id, it.sample_regs_intr, it.aux_watermark,
     it.sample_max_stack, it.reserved, it.aux_sample_size, it.aux_action, it.sig_data);
};
template <>
constexpr auto kFields<probe::ProbeSampling> =
    [](auto& io, auto& it) { io(it.attr, it.id, it.max_frames); };
template <>
constexpr auto kFields<probe::ProbeSettings> = [](auto& io, auto& it) {
  io(it.vmm, it.label, it.clock, it.unwind, it.just_started, it.copies_files, it.explains_exits,
     it.table_pool, it.sampling, it.waits, it.keeps_idle_kernel_threads, it.is_snapshot);
};
template <>
constexpr auto kFields<AddressRange> = [](auto& io, auto& it) { io(it.start, it.end); };
template <>
constexpr auto kFields<probe::WatchReport> = [](auto& io, auto& it) {
  io(it.started, it.finished, it.gone, it.came, it.stack_method, it.rests, it.owes_from);
};

}  // namespace kvmprof::perfdata

namespace kvmprof::probe {
namespace {

// Both ends are the same program, so no field may be missing, and compression would only cost time.
constexpr perfdata::Dialect kDialect = perfdata::Dialect::PerfHeader;

ByteBuffer encode(const auto& structure, size_t likely_size = 0) {
  ByteBuffer bytes;
  bytes.reserve(likely_size);
  perfdata::FieldWriter(bytes, kDialect)(structure);
  return bytes;
}

template <typename T>
std::optional<T> decode(Bytes bytes) {
  ByteReader reader(bytes);
  T structure;
  perfdata::FieldReader(reader, kDialect)(structure);
  if (!reader.ok() || !reader.at_end()) return std::nullopt;
  return structure;
}

}  // namespace

ByteBuffer encode_probe_settings(const ProbeSettings& settings) { return encode(settings); }

ByteBuffer encode_watch_report(const WatchReport& report) {
  constexpr size_t kRoomForFields = 512;
  size_t size = kRoomForFields;
  for (const perfdata::GuestCode& code : report.came) size += code.kallsyms.size() + kRoomForFields;
  return encode(report, size);
}

std::optional<ProbeSettings> decode_probe_settings(Bytes bytes) {
  return decode<ProbeSettings>(bytes);
}

std::optional<WatchReport> decode_watch_report(Bytes bytes) { return decode<WatchReport>(bytes); }

}  // namespace kvmprof::probe
