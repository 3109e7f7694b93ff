#include "kvmprof/probe/protocol/watch_report.h"

namespace kvmprof::probe {
namespace {

void write_field(ByteWriter& writer, Bytes field) {
  writer.u64(field.size());
  writer.bytes(field);
}

Bytes read_field(ByteReader& reader) { return reader.bytes(reader.u64()); }

uint64_t read_count(ByteReader& reader) {
  return reader.checked_count(reader.u64(), sizeof(AddressRange));
}

}  // namespace

ByteBuffer encode_watch_report(const WatchReport& report) {
  ByteBuffer message;
  ByteWriter writer(message);
  writer.u64(report.started);
  writer.u64(report.finished);
  writer.u64(report.gone.size());
  for (const AddressRange& range : report.gone) {
    writer.u64(range.start);
    writer.u64(range.end);
  }
  writer.u64(report.came.size());
  for (const perfdata::GuestCode& code : report.came) {
    writer.i32(code.machine);
    write_field(writer, as_bytes(code.module));
    writer.u64(code.start);
    writer.u64(code.end);
    write_field(writer, code.build_id.bytes());
    write_field(writer, as_bytes(code.kallsyms));
  }
  write_field(writer, as_bytes(report.stack_method));
  return message;
}

std::optional<WatchReport> decode_watch_report(Bytes message) {
  ByteReader reader(message);
  WatchReport report;
  report.started = reader.u64();
  report.finished = reader.u64();
  report.gone.resize(read_count(reader));
  for (AddressRange& range : report.gone) range = {.start = reader.u64(), .end = reader.u64()};
  report.came.resize(read_count(reader));
  for (perfdata::GuestCode& code : report.came) {
    code.machine = reader.i32();
    code.module = as_text(read_field(reader));
    code.start = reader.u64();
    code.end = reader.u64();
    code.build_id = BuildId(read_field(reader));
    code.kallsyms = as_text(read_field(reader));
  }
  report.stack_method = as_text(read_field(reader));
  if (!reader.ok()) return std::nullopt;
  return report;
}

}  // namespace kvmprof::probe
