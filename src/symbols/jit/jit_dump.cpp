#include "kvmprof/symbols/jit/jit_dump.h"

#include <algorithm>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

namespace kvmprof::symbols {
namespace {

enum class DumpRecordType : uint8_t { Load, Move, Lines, Close, Unwinding };

JitDumpRecord::Load take_load(ByteReader& in) {
  JitDumpRecord::Load load{.pid = in.i32(), .tid = in.i32()};
  in.skip(sizeof(uint64_t));  // the address once more
  load.address = in.u64();
  const uint64_t size = in.u64();
  load.index = in.u64();
  load.name = in.c_string();
  // The code ends the record, so any padding precedes it.
  in.skip(in.remaining() - std::min<uint64_t>(size, in.remaining()));
  load.code = in.bytes(size);
  return load;
}

JitDumpRecord::Move take_move(ByteReader& in) {
  JitDumpRecord::Move move{.pid = in.i32(), .tid = in.i32()};
  in.skip(sizeof(uint64_t));
  move.from = in.u64();
  move.to = in.u64();
  move.size = in.u64();
  move.index = in.u64();
  return move;
}

JitDumpRecord::Lines take_lines(ByteReader& in) {
  constexpr size_t kSmallestRow = 17;
  constexpr std::string_view kSameFile = "\xff";
  JitDumpRecord::Lines lines{.address = in.u64()};
  std::string_view file;
  for (uint64_t left = in.checked_count(in.u64(), kSmallestRow); left > 0 && in.ok(); --left) {
    JitDumpRecord::Lines::Row row{
        .address = in.u64(), .line = in.u32(), .column = in.u32(), .file = in.c_string()};
    if (row.file == kSameFile) row.file = file;
    file = row.file;
    lines.rows.push_back(row);
  }
  return lines;
}

JitDumpRecord::Unwinding take_unwinding(ByteReader& in) {
  const uint64_t size = in.u64();
  const uint64_t header_size = in.u64();
  JitDumpRecord::Unwinding unwinding{.mapped_size = in.u64()};
  if (header_size > size) in.fail();
  unwinding.eh_frame = in.bytes(size - header_size);
  unwinding.eh_frame_hdr = in.bytes(header_size);
  return unwinding;
}

std::optional<JitDumpRecord> take_dump_record(uint32_t type, ByteReader& in) {
  const uint64_t time = in.u64();
  if (type > static_cast<uint32_t>(DumpRecordType::Unwinding)) return std::nullopt;
  switch (static_cast<DumpRecordType>(type)) {
    case DumpRecordType::Load:
      return JitDumpRecord{time, take_load(in)};
    case DumpRecordType::Move:
      return JitDumpRecord{time, take_move(in)};
    case DumpRecordType::Lines:
      return JitDumpRecord{time, take_lines(in)};
    case DumpRecordType::Unwinding:
      return JitDumpRecord{time, take_unwinding(in)};
    case DumpRecordType::Close:
      break;
  }
  return JitDumpRecord{time, JitDumpRecord::Close()};
}

}  // namespace

bool is_jit_dump_path(std::string_view path) {
  std::string_view name = base_name(path);
  consume_suffix(name, " (deleted)");
  return consume_prefix(name, "jit-") && consume_suffix(name, ".dump") &&
         parse_integer<uint32_t>(name).has_value();
}

void JitDumpParser::take_header(Bytes& rest) {
  constexpr size_t kSmallestHeader = 40;
  constexpr uint32_t kNewestVersion = 2;
  if (rest.size() < kSmallestHeader) return;
  const bool is_big = as_text(rest).starts_with("JiTD");
  ByteReader in(rest, is_big ? std::endian::big : std::endian::little);
  const std::string_view magic = as_text(in.bytes(4));
  const uint32_t version = in.u32();
  const uint32_t size = in.u32();
  is_damaged_ = (!is_big && magic != "DTiJ") || version > kNewestVersion || size < kSmallestHeader;
  if (is_damaged_ || size > rest.size()) return;
  header_ = {.order = in.order(), .elf_machine = in.u32()};
  in.skip(sizeof(uint32_t));
  header_->pid = in.i32();
  in.skip(sizeof(uint64_t));  // a time, for which runtimes use clocks of their own
  header_->counts_cycles = (in.u64() & 1) != 0;
  rest = rest.subspan(size);
}

std::optional<JitDumpRecord> JitDumpParser::next(Bytes& rest) {
  constexpr size_t kSmallestRecord = 16;
  if (!header_ && !is_damaged_) take_header(rest);
  while (header_ && !is_damaged_ && rest.size() >= kSmallestRecord) {
    ByteReader in(rest, header_->order);
    const uint32_t type = in.u32();
    const uint32_t size = in.u32();
    is_damaged_ = size < kSmallestRecord;
    if (is_damaged_ || size > rest.size()) break;
    ByteReader body = in.take(size - in.position());
    std::optional<JitDumpRecord> record = take_dump_record(type, body);
    is_damaged_ = !body.ok();
    if (is_damaged_) break;
    rest = rest.subspan(size);
    if (record) return record;
  }
  return std::nullopt;
}

std::vector<JitDumpNames::Change> JitDumpNames::read(Bytes& rest, Range<uint64_t> plausible) {
  constexpr size_t kLongestName = 4096;
  constexpr size_t kMaxMovable = size_t{1} << 20;
  std::vector<Change> changes;
  const auto place = [&](AddressRange range, std::string name, std::optional<uint64_t> time) {
    names_.erase(names_.lower_bound(range.start), names_.lower_bound(range.end));
    if (!name.empty() && names_.size() < kMaxMovable) names_[range.start] = name;
    if (!range.empty()) changes.push_back({range, std::move(name), time});
  };
  while (const std::optional<JitDumpRecord> record = parser_.next(rest)) {
    std::optional<uint64_t> time;
    if (!parser_.header()->counts_cycles && plausible.contains(record->time)) time = record->time;
    if (const auto* const load = std::get_if<JitDumpRecord::Load>(&record->what)) {
      place(range_of(load->address, load->code.size()),
            std::string(load->name.substr(0, kLongestName)), time);
    } else if (const auto* const move = std::get_if<JitDumpRecord::Move>(&record->what)) {
      auto moved = names_.extract(move->from);
      place(range_of(move->from, move->size), {}, time);
      place(range_of(move->to, move->size), moved ? std::move(moved.mapped()) : "", time);
    }
  }
  return changes;
}

}  // namespace kvmprof::symbols
