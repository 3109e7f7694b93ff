#include "kvmprof/base/diagnostics.h"

#include <gtest/gtest.h>

#include "heard.h"

namespace kvmprof::inline base {
namespace {

using Lines = std::vector<std::string>;

constexpr Counter<uint64_t> kBadName{"bad_name"};
constexpr Counter<uint64_t, double, std::string> kLost{"lost"};
constexpr StatusLine<uint64_t> kFinished{"finished"};

Diagnostics::Sink into(Lines& lines) {
  return as_lines([&](std::string_view line) { lines.emplace_back(line); });
}

TEST(Diagnostics, TellRepeatsOnceButCountThem) {
  Lines lines;
  Diagnostics diagnostics(into(lines));
  for (const int name : {1, 2, 1}) diagnostics.count(kBadName, name);
  EXPECT_EQ(lines, (Lines{"bad_name 1", "bad_name 2"}));
  EXPECT_EQ(diagnostics.times(kBadName.name), 3U);
  EXPECT_EQ(diagnostics.times(kLost.name), 0U);
}

TEST(Diagnostics, AFloodMutesOnlyItsOwnCounter) {
  Lines lines;
  Diagnostics diagnostics(into(lines));
  for (int name = 0; name < 1000; ++name) diagnostics.count(kBadName, name);
  diagnostics.count(kLost, 7, 0.5, "x");
  ASSERT_EQ(lines.size(), Diagnostics::kMaxTold + 2);
  EXPECT_EQ(lines[Diagnostics::kMaxTold], "repeats_left_out bad_name");
  EXPECT_EQ(lines.back(), "lost 7 0.5 x");
}

TEST(Diagnostics, NoCounterIsMutedForGood) {
  Lines lines;
  Diagnostics diagnostics(into(lines), {});
  for (int name = 0; name < 300; ++name) diagnostics.count(kBadName, name);
  EXPECT_EQ(lines.back(), "bad_name 299");
}

TEST(Diagnostics, StatusLinesAreNeverDropped) {
  Lines lines;
  Diagnostics diagnostics(into(lines));
  for (int file = 0; file < 1000; ++file) diagnostics.status(kFinished, file % 500);
  EXPECT_EQ(lines.size(), 1000U);
}

TEST(Diagnostics, CrossAProcessWithTheirSubject) {
  Lines lines;
  Diagnostics parent(into(lines));
  Diagnostics child(
      [&](const Diagnostic& sent) { parent.take(Diagnostic::unpack(as_bytes(sent.pack()))); });
  Diagnostics about_vm(child, "VM web1");
  about_vm.count(kLost, UINT64_MAX, 12.5, "a b");
  EXPECT_EQ(lines, Lines{"VM web1: lost 18446744073709551615 12.5 a b"});
}

}  // namespace
}  // namespace kvmprof::inline base
