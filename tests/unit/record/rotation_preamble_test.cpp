#include "destinations/rotation_preamble.h"

#include <gtest/gtest.h>

#include "kvmprof/perfdata/write/round_sorter.h"

#include "files/mapped_files.h"
#include "recording_fakes.h"

namespace kvmprof::record {
namespace {

constexpr uint64_t kSecond = 1'000'000'000;

class RotationPreambleTest : public SinkInMemory {
 protected:
  // What a file would begin with after all that was written.
  Lines next_file_at(uint64_t time) {
    sink.write(perfdata::SwitchRecord(), time);
    perfdata::RoundSorter sorter(events, std::bind_front(&RotationPreamble::add, &preamble_));
    sorter.push(std::exchange(destination.written, {}));
    sorter.release_all();
    return lines();
  }
  Lines lines() const {
    ByteBuffer all;
    preamble_.write_to([&](Bytes records) { ByteWriter(all).bytes(records); });
    return describe_records(all, events);
  }
  void exit_at(int32_t pid, uint64_t time) {
    sink.write(perfdata::TaskRecord{.exit = true, .pid = pid, .tid = pid}, time);
  }

  RotationPreamble preamble_{events};
};

TEST_F(RotationPreambleTest, AChildKeepsTheMapsOfAParentThatHasEnded) {
  sink.write_extension(perfdata::RecordingTraits());
  sink.write(map_of(7, "/covered"), 1);
  sink.write(map_of(7, "/app"), 2);
  sink.write(fork_of(8, 7), 3);
  exit_at(7, 4);
  EXPECT_EQ(next_file_at(3 * kSecond), (Lines{"0 traits", "0 map 8 /app"}));
}

TEST_F(RotationPreambleTest, AVmEndsWithItsProcessOrWhenItsPidIsUsedAgain) {
  sink.write_extension(perfdata::GuestSymbolFiles{.machine = 7, .origin = "web1.txt"});
  sink.write_extension(perfdata::FileIdentity{.machine = 7, .path = "[guest.kernel.kallsyms.7]"});
  sink.write(fork_of(7), 5);
  sink.write_extension(perfdata::VmDescription{.pid = 7, .name = "db1"}, 5);
  EXPECT_EQ(next_file_at(6), Lines{"5 vm db1"});
  exit_at(7, 10);
  EXPECT_EQ(next_file_at(3 * kSecond), Lines{});
}

TEST_F(RotationPreambleTest, ASymbolTableStaysUntilItsEnd) {
  sink.write_extension(perfdata::GuestSymbolTable{1, "a"});
  sink.write_extension(perfdata::GuestSymbolTable{2, "b"});
  sink.write_extension(perfdata::GuestSymbolTable{1, ""}, 5);
  EXPECT_EQ(next_file_at(6), Lines{"0 table 2 b"});
}

TEST_F(RotationPreambleTest, AGuestsFilesOutlastItsMmsButTheirGeneratedCodeDoesNot) {
  sink.write(fork_of(7), 1);
  sink.write_extension(perfdata::GuestFileExcerpt{.machine = 7}, 2);
  sink.write_extension(perfdata::GuestFileCode{.machine = 7}, 3);
  sink.write_extension(perfdata::GuestJitNames{.machine = 7, .mm = 1}, 4);
  sink.write_extension(perfdata::GuestJitNames{.machine = 7, .mm = 1, .replaces = true}, 5);
  sink.write_extension(perfdata::GuestGeneratedCode{.machine = 7, .mm = 1, .code = "x"}, 6);
  EXPECT_EQ(next_file_at(7), (Lines{"2 extension", "3 extension", "5 extension", "6 extension"}));
  sink.write_extension(perfdata::GuestMmEnd{7, 1}, 8);
  EXPECT_EQ(next_file_at(9), (Lines{"2 extension", "3 extension"}));
}

TEST_F(RotationPreambleTest, AGuestsFilesGoWithItsBootUnlessTheyAreUsedAgain) {
  sink.write(fork_of(7), 1);
  sink.write_extension(perfdata::GuestCode{.machine = 7, .start = 0x1000}, 2);
  sink.write_extension(perfdata::GuestFileExcerpt{.machine = 7, .file = 1}, 3);
  sink.write_extension(perfdata::GuestFileExcerpt{.machine = 7, .file = 2}, 4);
  sink.write_extension(perfdata::GuestCode{.machine = 7, .start = 0x2000}, 5);
  sink.write_extension(perfdata::GuestFileExcerpt{.machine = 7, .file = 2}, 6);
  next_file_at(60 * kSecond);
  preamble_.prepare_switch(false, [](int32_t) { return false; });
  EXPECT_EQ(next_file_at(60 * kSecond), (Lines{"5 extension", "4 extension"}));
}

TEST_F(RotationPreambleTest, AProcessEndsInALullOrWithoutItsExitRecord) {
  sink.write(map_of(7, "/exited"), 1);
  sink.write(map_of(8, "/vanished"), 2);
  exit_at(7, 3);
  next_file_at(3);
  const auto switch_in_lull = [&] {
    preamble_.prepare_switch(true, [](int32_t) { return true; });
    return lines();
  };
  EXPECT_EQ(switch_in_lull(), Lines{"0 map 8 /vanished"});
  switch_in_lull();
  EXPECT_EQ(switch_in_lull(), Lines{});
}

TEST_F(RotationPreambleTest, OnlyFilesThatAreMappedOrRecentOutlastASwitch) {
  MappedFiles files(sink);
  files.add({.path = "/running"});
  files.add({.path = "/ended"});
  files.add({.path = "/on its way", .last_mapped = 4 * kSecond});
  files.add({.path = "[module]", .mode = perfdata::CpuMode::Kernel});
  sink.write(map_of(7, "/running"), 1);
  sink.write(map_of(8, "/ended"), 2);
  exit_at(8, 3);
  next_file_at(3 * kSecond);
  files.mark_unused(preamble_);
  files.drop_unused();
  Lines left;
  for (const MappedFile& file : files.all()) left.push_back(file.path);
  EXPECT_EQ(left, (Lines{"/running", "/on its way", "[module]"}));
}

TEST_F(RotationPreambleTest, AnIdentityStaysUntilItIsForgotten) {
  sink.write_extension(perfdata::FileIdentity{.path = "/app", .inode = {.number = 5}});
  EXPECT_EQ(next_file_at(3 * kSecond), Lines{"0 identity /app"});
  preamble_.forget_file("/app", {.number = 5});
  EXPECT_EQ(next_file_at(3 * kSecond), Lines{});
}

}  // namespace
}  // namespace kvmprof::record
