#include "kvmprof/output/dump/raw_dump.h"

#include <linux/perf_event.h>

#include "kvmprof/resolve/store/dso.h"

#include "dump/record_text.h"
#include "dump/sample_dump.h"
#include "dump/tool_record_dump.h"

namespace kvmprof::output {

RawDump::RawDump(resolve::SymbolStore& store, Wording wording, bool in_file_order, Output& out)
    : store_(store),
      wording_(wording),
      in_file_order_(in_file_order),
      out_(out),
      knows_events_(!store.metadata().file.pipe_format) {
  for (const perfdata::Event& event : store.metadata().events)
    sampled_by_any_ |= event.attr.sample_type;
}

bool RawDump::wants(perfdata::RecordType type) {
  return type != perfdata::RecordType::Compressed && type != perfdata::RecordType::Compressed2;
}

void RawDump::on_verbatim(const resolve::ResolvedVerbatim& verbatim) {
  const perfdata::Record& record = verbatim.record;
  const perfdata::Metadata& metadata = store_.metadata();
  const std::string offset = prefixed_hex(verbatim.offset);
  out_.print("\n{}@{} [{:#x}]: event: {}\n", offset, verbatim.file, verbatim.bytes.size(),
             static_cast<uint32_t>(record.type));
  print_bytes(verbatim.bytes);

  perfdata::Sample sample;
  const perfdata::Attr& attr = metadata.events[record.event].attr;
  const bool is_sample = record.type == perfdata::RecordType::Sample &&
                         perfdata::decode_sample(record, attr, metadata.order, sample);
  dumped_sample_.reset();
  if (is_sample) dumped_sample_ = sample;
  print_moment(record, dumped_sample_.value_or(verbatim.id));
  out_.print("{} [{:#x}]: PERF_RECORD_", offset, verbatim.bytes.size());
  is_sample ? dump_sample(sample, attr, metadata.arch, out_) : print_meaning(verbatim);
  knows_events_ |= record.type == perfdata::RecordType::HeaderAttr;
  out_.flush_if_full();
}

void RawDump::on_sample(const resolve::ResolvedSample& sample) {
  if (!dumped_sample_ || dumped_sample_->time != sample.fields.time ||
      dumped_sample_->tid != sample.fields.tid)
    return;
  const resolve::Dso* const dso = store_.stacks().frames[sample.frame].dso;
  const bool in_hypervisor = sample.fields.mode == perfdata::CpuMode::Hypervisor;
  out_.print(" ... thread: {}:{}\n ...... dso: {}\n", *sample.task.comm, sample.fields.tid,
             dso             ? std::string_view(*dso->description().path)
             : in_hypervisor ? "[hypervisor]"
                             : "<not found>");
}

void RawDump::print_bytes(Bytes bytes) {
  constexpr size_t kBytesPerLine = 16;
  out_.print(".\n. ... raw event: size {} bytes\n", bytes.size());
  for (size_t at = 0; at < bytes.size(); at += kBytesPerLine) {
    out_.put(".  ");
    out_.hex(at, 4, '0');
    out_.put(": ");
    print_hex_row(bytes.subspan(at), kBytesPerLine, out_);
  }
  out_.put('\n');
}

// The columns are those that any event has. One that this event lacks shows -1, unsigned.
void RawDump::print_moment(const perfdata::Record& record, const perfdata::SampleId& id) {
  const std::vector<perfdata::Event>& events = store_.metadata().events;
  if (record.type != perfdata::RecordType::Sample &&
      !(knows_events_ && events.front().attr.has(perfdata::AttrFlag::SampleIdAll)))
    return out_.put("-1 -1 ");
  const bool from_kernel = perfdata::is_from_kernel(record.type);
  if ((sampled_by_any_ & PERF_SAMPLE_CPU) != 0)
    out_.print("{} ", from_kernel ? static_cast<uint32_t>(id.cpu) : 0);
  if ((sampled_by_any_ & PERF_SAMPLE_TIME) != 0) {
    const bool lacks_time = from_kernel && !events[record.event].attr.samples(PERF_SAMPLE_TIME);
    out_.print("{} ", lacks_time ? UINT64_MAX : id.time);
  }
}

void RawDump::print_meaning(const resolve::ResolvedVerbatim& verbatim) {
  const perfdata::RecordType type = verbatim.record.type;
  const std::string_view name = perfdata::record_type_name(type);
  if (name.empty()) return out_.put("UNKNOWN\n");
  if (perfdata::is_from_kernel(type)) {
    if (!print_kernel_record(verbatim)) return out_.print("{}: damaged\n", name);
  } else {
    TextBuffer details;
    if (!dump_tool_record(verbatim.record, store_.metadata().order, details))
      return out_.print("{}: damaged\n", name);
    out_.print("{}{}", name, details.text());
  }
  if (is_unhandled(type))
    out_.put(": unhandled!\n");
  else if (type == perfdata::RecordType::FinishedRound)
    out_.put('\n');
}

// False, with nothing printed, for a record that is too short.
bool RawDump::print_kernel_record(const resolve::ResolvedVerbatim& verbatim) {
  using perfdata::RecordType;
  const perfdata::Record& record = verbatim.record;
  const perfdata::Metadata& metadata = store_.metadata();
  const perfdata::Event& event = metadata.events[record.event];
  const ByteReader body(record.body, metadata.order);
  if (record.type == RecordType::Read) return dump_read_record(body, event, out_);
  if (record.type == RecordType::CallchainDeferred) return dump_user_half(body, verbatim, out_);
  if (record.type == RecordType::Throttle || record.type == RecordType::Unthrottle) {
    out_.put(perfdata::record_type_name(record.type));
    return true;
  }
  const auto sideband = perfdata::decode_sideband(record, event.attr, metadata.order);
  if (!sideband) {
    if (!print_kernel_notice(verbatim, metadata.order, out_)) return false;
  } else if (const auto* const lost = std::get_if<perfdata::LostRecord>(&sideband->what)) {
    const bool has_id = event.attr.samples(PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER);
    lost->only_samples ? out_.print("LOST_SAMPLES: id:{}: lost samples :{}",
                                    has_id ? sideband->id.id : UINT64_MAX, lost->count)
                       : out_.print("LOST: id:{}: lost:{}", lost->id, lost->count);
  } else {
    print_sideband(*sideband, out_);
  }
  out_.put('\n');
  return true;
}

bool RawDump::is_unhandled(perfdata::RecordType type) const {
  using enum perfdata::RecordType;
  switch (type) {
    case FinishedRound:
      return in_file_order_ ||
             !store_.metadata().events.front().attr.has(perfdata::AttrFlag::SampleIdAll);
    case TimeConv:
    case FinishedInit:
      return true;
    case Throttle:
    case Unthrottle:
    case ThreadMap:
    case CpuMap:
    case StatConfig:
    case Stat:
    case StatRound:
      return wording_ == Wording::Report;
    case Read:
      return wording_ == Wording::Script;
    default:
      return false;
  }
}

}  // namespace kvmprof::output
