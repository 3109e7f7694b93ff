#include "destinations/recent_records.h"

#include <sys/mman.h>

#include <gtest/gtest.h>

#include "kvmprof/perfdata/read/reader.h"

#include "destinations/sorted_rounds.h"
#include "recording_fakes.h"

namespace kvmprof::record {
namespace {

class RecentRecordsTest : public SinkInMemory {
 protected:
  static constexpr uint64_t kSecondNs = 1'000'000'000;
  static constexpr uint64_t kMostBytes = 1 << 20;

  void sample(uint64_t time) {
    perfdata::Sample taken = sample_at(time);
    taken.id = events[0].ids[0];
    sink.write(taken, events[0].attr);
  }
  void end_process(int32_t pid, uint64_t time) {
    sink.write(perfdata::TaskRecord{.exit = true, .pid = pid, .tid = pid}, time);
  }
  void advance_to(uint64_t now) {
    sink.finish_round();
    sink.finish_round();
    rounds_.push(std::exchange(destination.written, {}));
    recent_.drop_old(now);
  }

  // The maps, VMs and samples that a reader finds in the loan's file.
  Lines read_back(RecentRecords::Loan& loan) {
    const UniqueFd file(memfd_create("window", 0));
    const perfdata::Metadata metadata{.events = events};
    perfdata::Writer writer(UniqueFd(dup(file.get())), {}, metadata);
    sample_times_ = loan.write_to(writer, [] { return ByteBuffer(); });
    writer.finish(metadata);
    Diagnostics diagnostics;
    const auto source = perfdata::open_recording(path_of_fd(file.get()), diagnostics);
    ByteBuffer records;
    for (perfdata::RecordBatch batch; source->read(batch);) {
      for (const perfdata::Record& record : batch.records) {
        using enum perfdata::RecordType;
        if (record.type == Sample || record.type == Mmap2 || record.type == Extension)
          perfdata::encode_record(record, records);
      }
    }
    return describe_records(records, events);
  }
  Lines since(uint64_t time) { return read_back(*recent_.lend(time)); }

  RecentRecords recent_{events, 10 * kSecondNs, kMostBytes};
  SortedRounds rounds_{events, std::bind_front(&RecentRecords::add, &recent_), [] {}};
  std::optional<perfdata::TimeSpan> sample_times_;
};

TEST_F(RecentRecordsTest, APartBeginsWithWhatItNeedsAndLeavesTheWindowWhole) {
  sink.write(map_of(7, "/app"), 1);
  sample(10);
  sample(30);
  sample(20);
  advance_to(40);
  EXPECT_EQ(since(20), (Lines{"0 map 7 /app", "20 SAMPLE", "30 SAMPLE"}));
  EXPECT_EQ(sample_times_.value_or(perfdata::TimeSpan()).first, 20U);
  EXPECT_EQ(since(35), Lines{"0 map 7 /app"});
  EXPECT_FALSE(sample_times_);
  EXPECT_EQ(since(1), (Lines{"1 map 7 /app", "10 SAMPLE", "20 SAMPLE", "30 SAMPLE"}));
}

TEST_F(RecentRecordsTest, AVmKeepsItsNamesUntilItsEndHasLeftTheWindow) {
  sink.write(map_of(7, "/vmm"), 1);
  sink.write_extension(perfdata::VmDescription{.pid = 7, .name = "web"});
  advance_to(kSecondNs);
  end_process(7, 8 * kSecondNs);
  advance_to(8 * kSecondNs);
  advance_to(15 * kSecondNs);
  EXPECT_EQ(recent_.lend(0)->start(), 5 * kSecondNs);
  EXPECT_FALSE(recent_.lend(0)->lacked_room());
  EXPECT_EQ(since(0), (Lines{"0 map 7 /vmm", "0 vm web"}));
  sample(16 * kSecondNs);
  advance_to(16 * kSecondNs);
  advance_to(30 * kSecondNs);
  EXPECT_EQ(since(0), Lines{});
}

TEST_F(RecentRecordsTest, ThousandsOfStartsLeaveNothingBehind) {
  uint64_t now = 0;
  for (int32_t pid = 10; pid < 3000; ++pid) {
    now += kSecondNs / 2;
    sink.write(fork_of(pid), now);
    sink.write(map_of(pid, "/vmm"), now + 1);
    sink.write_extension(perfdata::VmDescription{.pid = pid, .name = "web"}, now + 2);
    end_process(pid, now + 3);
    advance_to(now);
  }
  // Twenty in the window, and a few in their afterlife; each has a map and a description.
  const size_t kept = since(0).size();
  EXPECT_GE(kept, 2 * 20U);
  EXPECT_LE(kept, 2 * 28U);
}

TEST_F(RecentRecordsTest, TooManyBytesShortenTheWindowWithoutAGap) {
  constexpr uint64_t kSamples = 40'000;
  for (uint64_t time = 1; time <= kSamples; ++time) sample(time);
  advance_to(kSamples);
  EXPECT_LE(recent_.memory(), kMostBytes);
  const auto loan = recent_.lend(0);
  EXPECT_GT(loan->start(), kSamples / 2);
  EXPECT_TRUE(loan->lacked_room());
  EXPECT_FALSE(recent_.lend(kSamples - 10)->lacked_room());
  EXPECT_EQ(read_back(*loan).size(), kSamples + 1 - loan->start());
}

TEST_F(RecentRecordsTest, ALoanKeepsWhatTheWindowHadWhenItWasMade) {
  sink.write(map_of(7, "/app"), 1);
  advance_to(kSecondNs);
  sample(12 * kSecondNs);
  advance_to(12 * kSecondNs);
  const auto loan = recent_.lend(0);
  end_process(7, 13 * kSecondNs);
  sample(20 * kSecondNs);
  advance_to(20 * kSecondNs);
  advance_to(60 * kSecondNs);
  EXPECT_EQ(recent_.preamble(), nullptr);
  EXPECT_EQ(read_back(*loan), (Lines{"0 map 7 /app", "12000000000 SAMPLE"}));
  advance_to(61 * kSecondNs);
  EXPECT_EQ(recent_.memory(), 0U);
}

}  // namespace
}  // namespace kvmprof::record
