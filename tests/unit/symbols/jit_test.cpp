#include <algorithm>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "kvmprof/symbols/jit/jit_dump.h"
#include "kvmprof/symbols/jit/jit_map.h"

namespace kvmprof::symbols {
namespace {

std::string jit_name_at(std::string_view map, uint64_t address) {
  uint64_t skipped = 0;
  const SymbolTable table = table_of_jit_entries(parse_jit_map(map, skipped), nullptr);
  const Symbol* const symbol = table.find(address);
  return symbol != nullptr ? std::string(symbol->name()) : "";
}

TEST(JitMap, LastEntryWins) {
  const std::string_view map =
      "100 40 old\n200 8 inner\nnonsense\n0x110 0x10 JS:*hot a.js:1\n1f0 20 outer\n100 4 new";
  EXPECT_EQ(jit_name_at(map, 0x100), "new");
  EXPECT_EQ(jit_name_at(map, 0x104), "old");
  EXPECT_EQ(jit_name_at(map, 0x11f), "JS:*hot a.js:1");
  EXPECT_EQ(jit_name_at(map, 0x120), "old");
  EXPECT_EQ(jit_name_at(map, 0x140), "");
  EXPECT_EQ(jit_name_at(map, 0x204), "outer");
  uint64_t skipped = 0;
  parse_jit_map(map, skipped);
  EXPECT_EQ(skipped, 1);
}

TEST(JitMap, MayHaveAnyLineEndsAndAByteOrderMark) {
  for (const std::string line_end : {"\n", "\r\n", "\r"}) {
    const std::string map = fmt::format("\ufeff100 8 first{0}200 8 second one{0}", line_end);
    EXPECT_EQ(jit_name_at(map, 0x100), "first");
    EXPECT_EQ(jit_name_at(map, 0x200), "second one");
  }
}

TEST(JitMap, ALineThatEndsWithABufferIsCut) {
  EXPECT_EQ(without_cut_line("1 1 a\n2 1 b", 0), "1 1 a\n2 1 b");
  EXPECT_EQ(without_cut_line("1 1 a\n2 1 b", 4096 - 11), "1 1 a\n");
}

struct DumpImage {
  std::string number(uint64_t value, size_t size = 8) const {
    std::string bytes(as_text(bytes_of(value).first(size)));
    if (is_big) std::ranges::reverse(bytes);
    return bytes;
  }
  std::string record(uint32_t type, uint64_t time, const std::string& body) const {
    return number(type, 4) + number(16 + body.size(), 4) + number(time) + body;
  }
  std::string whole(uint64_t flags = 0) const {
    const std::string ids = number(7, 4) + number(8, 4);
    const std::string row = number(0x100) + number(12, 4) + number(3, 4);
    return number(0x4a695444, 4) + number(1, 4) + number(40, 4) + number(62, 4) + number(0, 4) +
           number(7, 4) + number(0) + number(flags) +
           record(2, 10, number(0x100) + number(2) + row + "a.js" + '\0' + row + "\xff" + '\0') +
           record(4, 11, number(5) + number(2) + number(0) + "framepad") + record(99, 12, "later") +
           record(0, 13,
                  ids + number(0x100) + number(0x100) + number(4) + number(1) + "hot" + '\0' +
                      "code") +
           record(1, 14,
                  ids + number(0x200) + number(0x100) + number(0x200) + number(4) + number(1)) +
           record(3, 15, "");
  }

  bool is_big = false;
};

TEST(JitDump, GivesEachKindOfRecordInEitherByteOrder) {
  for (const bool is_big : {false, true}) {
    const std::string file = DumpImage{is_big}.whole();
    Bytes rest = as_bytes(file);
    JitDumpParser parser;
    const auto lines = std::get<JitDumpRecord::Lines>(parser.next(rest).value().what);
    EXPECT_EQ(parser.header().value().pid, 7);
    ASSERT_EQ(lines.rows.size(), 2);
    EXPECT_EQ(lines.rows[1].file, "a.js");
    EXPECT_EQ(lines.rows[1].line, 12);
    const auto tables = std::get<JitDumpRecord::Unwinding>(parser.next(rest).value().what);
    EXPECT_EQ(as_text(tables.eh_frame), "fra");
    EXPECT_EQ(as_text(tables.eh_frame_hdr), "me");
    const auto load = std::get<JitDumpRecord::Load>(parser.next(rest).value().what);
    EXPECT_EQ(load.name, "hot");
    EXPECT_EQ(as_text(load.code), "code");
    EXPECT_EQ(std::get<JitDumpRecord::Move>(parser.next(rest).value().what).to, 0x200);
    EXPECT_EQ(parser.next(rest).value().time, 15);
    EXPECT_TRUE(rest.empty() && !parser.is_damaged());
  }
}

std::string changes_in(JitDumpNames& names, Bytes& rest, Range<uint64_t> plausible = {0, 100}) {
  std::string text;
  for (const auto& [range, name, time] : names.read(rest, plausible))
    text += fmt::format("{:x}={}@{} ", range.start, name, time.value_or(0));
  return text;
}

TEST(JitDump, MayBeCutAnywhereAndGoOn) {
  const std::string file = DumpImage().whole();
  for (size_t cut = 0; cut <= file.size(); ++cut) {
    JitDumpNames names;
    Bytes rest = as_bytes(file).first(cut);
    const std::string first = changes_in(names, rest);
    rest = as_bytes(file).subspan(cut - rest.size());
    EXPECT_EQ(first + changes_in(names, rest), "100=hot@13 100=@14 200=hot@14 ") << cut;
  }
}

TEST(JitDump, HasNoTimesOnAnotherClock) {
  for (const uint64_t flags : {0U, 1U}) {
    const std::string file = DumpImage().whole(flags);
    JitDumpNames names;
    Bytes rest = as_bytes(file);
    EXPECT_EQ(changes_in(names, rest, {flags == 0 ? 50U : 0U, 100}), "100=hot@0 100=@0 200=hot@0 ");
  }
}

TEST(JitDump, StaysWithinAFileWithAnyOneByteChanged) {
  const std::string whole = DumpImage().whole();
  size_t damaged = 0;
  for (size_t place = 0; place < whole.size(); ++place) {
    for (const int value : {0x00, 0x01, 0x10, 0x7f, 0x80, 0xff}) {
      ByteBuffer file(as_bytes(whole).begin(), as_bytes(whole).end());
      file[place] = static_cast<std::byte>(value);
      JitDumpNames names;
      Bytes rest = file;
      for (const JitDumpNames::Change& change : names.read(rest, {0, 100}))
        EXPECT_LT(change.name.size(), 8);
      if (!names.is_damaged()) continue;
      ++damaged;
      EXPECT_TRUE(names.read(rest, {0, 100}).empty());
    }
  }
  EXPECT_GT(damaged, 100);
}

}  // namespace
}  // namespace kvmprof::symbols
