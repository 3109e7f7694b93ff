#include "kvmprof/unwind/x86/orc_table.h"

#include <algorithm>
#include <array>
#include <utility>

namespace kvmprof::unwind {
namespace {

using Kind = OrcRow::Kind;
using Base = OrcRow::Base;
using Load = OrcRow::Load;

struct StoredRow {
  int16_t frame_offset = 0;
  int16_t bp_offset = 0;
  uint16_t flags = 0;

  bool flag(unsigned bit) const { return (flags >> bit & 1) != 0; }
};

StoredRow read_stored_row(ByteReader& reader) { return {reader.i16(), reader.i16(), reader.u16()}; }

struct StoredBase {
  Base base = Base::None;
  bool indirect = false;
};

StoredBase base_numbered(OrcFormat format, unsigned number) {
  using enum Base;
  using Numbering = std::array<StoredBase, 16>;
  static constexpr Numbering kOldNumbering = {
      {{None}, {Frame}, {Dx}, {Di}, {Bp}, {Sp}, {R10}, {R13}, {Bp, true}, {Sp, true}, {Ax}}};
  static constexpr Numbering kNewNumbering = {
      {{None}, {Ax}, {Dx}, {Sp}, {Bp}, {Di}, {R10}, {R13}, {Frame}, {Sp, true}, {Bp, true}}};
  return (format == OrcFormat::Linux7Dot1 ? kNewNumbering : kOldNumbering)[number % 16];
}

void decode_kind(OrcFormat format, const StoredRow& stored, OrcRow& row) {
  using enum Kind;
  if (format >= OrcFormat::Linux6Dot4) {
    constexpr std::array<Kind, 8> kKinds = {Undefined, Outermost, Call, Registers, InterruptFrame};
    row.kind = kKinds[stored.flags >> 8 & 7];
    row.interrupted = stored.flag(11);
    return;
  }
  const bool is_first_format = format == OrcFormat::Linux4Dot14;
  if (row.frame_base == Base::None) {
    row.kind = stored.flag(is_first_format ? 10 : 11) ? Outermost : Undefined;
    return;
  }
  constexpr std::array<Kind, 4> kKinds = {Call, Registers, InterruptFrame, Undefined};
  row.kind = kKinds[stored.flags >> 8 & 3];
  row.interrupted = is_first_format ? row.kind != Call : stored.flag(10);
}

OrcRow decode_row(OrcFormat format, const StoredRow& stored) {
  const auto [frame_base, indirect] = base_numbered(format, stored.flags);
  OrcRow row{.frame_base = frame_base,
             .frame_offset = stored.frame_offset,
             .bp_base = base_numbered(format, stored.flags >> 4U).base,
             .bp_offset = stored.bp_offset};
  decode_kind(format, stored, row);
  if (!indirect) return row;
  // Linux 5.12 changed the meaning of an indirect sp and kept the format. The row tells which it
  // has: until then only entry code had such rows, for its pt_regs, and since then only calls do.
  const bool adds_first = format == OrcFormat::Linux4Dot14 && row.kind != Kind::Call;
  row.load = frame_base == Base::Bp || adds_first ? Load::AfterAdding : Load::BeforeAdding;
  return row;
}

}  // namespace

std::optional<OrcFormat> probe_orc_format(Bytes rows) {
  // About a quarter of all rows say what holds at a function's first byte: a call, and sp + 8.
  constexpr size_t kLeastShare = 16;
  struct Vote {
    OrcFormat format;
    uint16_t flags;
    size_t count = 0;
  };
  std::array<Vote, 3> votes = {{{OrcFormat::Linux4Dot14, 0x0005},
                                {OrcFormat::Linux6Dot4, 0x0205},
                                {OrcFormat::Linux7Dot1, 0x0203}}};
  uint16_t all_flags = 0;
  for (Bytes rest = rows; rest.size() >= OrcTable::kRowSize;
       rest = rest.subspan(OrcTable::kRowSize)) {
    ByteReader reader(rest.first(OrcTable::kRowSize), std::endian::little);
    const StoredRow row = read_stored_row(reader);
    all_flags |= row.flags;
    if (row.frame_offset != 8 || row.bp_offset != 0) continue;
    for (Vote& vote : votes) vote.count += row.flags == vote.flags ? 1 : 0;
  }
  const Vote& winner = *std::ranges::max_element(votes, {}, &Vote::count);
  if (winner.count * kLeastShare <= rows.size() / OrcTable::kRowSize) return std::nullopt;
  const bool uses_bit_11 = StoredRow{.flags = all_flags}.flag(11);
  if (winner.format == OrcFormat::Linux4Dot14 && uses_bit_11) return OrcFormat::Linux6Dot3;
  return winner.format;
}

OrcTable::OrcTable(OrcFormat format, uint64_t addresses_start, SharedBytes addresses,
                   SharedBytes rows)
    : format_(format),
      addresses_start_(addresses_start),
      addresses_(std::move(addresses)),
      rows_(std::move(rows)) {}

OrcRow OrcTable::row_at(uint64_t address) const {
  // Not the library's search, which may assume that a guest has sorted its table.
  size_t after = 0;
  for (size_t end = addresses_.bytes().size() / kAddressSize; after < end;) {
    const size_t middle = after + ((end - after) / 2);
    if (address_of(middle) <= address) {
      after = middle + 1;
    } else {
      end = middle;
    }
  }
  if (after == 0) return {};
  // The row that ends one object file shares its address with the first row of the next.
  const size_t last = after - 1;
  const OrcRow found = row(last);
  const bool is_shared = last > 0 && address_of(last - 1) == address_of(last);
  return found.kind == Kind::Undefined && is_shared ? row(last - 1) : found;
}

uint64_t OrcTable::address_of(size_t index) const {
  const size_t offset = index * kAddressSize;
  const int64_t distance = ByteReader(addresses_.bytes(), std::endian::little).at(offset).i32();
  return addresses_start_ + offset + static_cast<uint64_t>(distance);
}

OrcRow OrcTable::row(size_t index) const {
  ByteReader reader = ByteReader(rows_.bytes(), std::endian::little).at(index * kRowSize);
  return decode_row(format_, read_stored_row(reader));
}

}  // namespace kvmprof::unwind
