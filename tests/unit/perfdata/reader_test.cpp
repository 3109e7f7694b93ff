#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <random>

#include "fake_tree.h"
#include "heard.h"
#include "recordings.h"

namespace kvmprof::perfdata {
namespace {

std::string error_of(std::string_view bytes) {
  try {
    read_bytes(bytes);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

std::string compressed(std::string_view plain) {
  std::string packed(ZSTD_compressBound(plain.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), plain.data(), plain.size(), 1));
  return packed;
}

Recording in_order(size_t samples) {
  Recording recording;
  for (const uint64_t ip : count_up(samples)) recording.sample(ip + 1, ip);
  return recording;
}

TEST(Reader, ReadsEitherByteOrderWithAttrsAndLongsOfAnySize) {
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    for (const size_t attr_size : {64U, 72U, 128U, 144U, 400U}) {
      for (const size_t long_size : {4U, 8U}) {
        Recording recording{order, attr_size, long_size};
        recording.sample(20, 0x1122334455667788);
        recording.sample(10, 1);
        const Reading file = read_bytes(recording.file());
        EXPECT_EQ(file.metadata.hostname, "host");
        EXPECT_TRUE(file.noted(kUnknownFeatures, "1"));
        for (const Reading& reading : {file, read_bytes(recording.pipe())}) {
          EXPECT_EQ(reading.ips(), (Ips{1, 0x1122334455667788}));
          EXPECT_EQ(reading.metadata.events.at(0).name, "instructions:uhpp");
          EXPECT_EQ(reading.metadata.events.at(0).ids, Ips{5});
        }
      }
    }
  }
}

TEST(Reader, ReadsAFileCutAtAnyByteUpToItsLastWholeRecord) {
  const Recording recording = in_order(4);
  const std::string whole = recording.file();
  for (size_t size = 0; size < whole.size(); ++size) {
    const std::string_view cut = std::string_view(whole).substr(0, size);
    if (size < recording.data_offset()) {
      EXPECT_NE(error_of(cut), "") << size;
      continue;
    }
    const Reading reading = read_bytes(cut);
    EXPECT_EQ(reading.ips(), count_up(std::min<size_t>((size - recording.data_offset()) / 32, 4)));
    EXPECT_TRUE(reading.noted(kCutShort) || reading.noted(kDamagedFeatures)) << size;
  }
}

TEST(Reader, ReadsAPipeCutAtAnyByte) {
  const std::string whole = in_order(3).pipe();
  const size_t start = Recording().pipe().size();
  for (size_t size = 0; size < start; ++size) EXPECT_NE(error_of(whole.substr(0, size)), "");
  for (size_t size = 0; start + size <= whole.size(); ++size) {
    const Reading reading = read_bytes(whole.substr(0, start + size));
    EXPECT_EQ(reading.ips(), count_up(size / 32));
    EXPECT_EQ(reading.noted(kCutShort), size % 32 != 0);
  }
}

TEST(Reader, ReadsWhatAKilledPerfLeaves) {
  const Recording recording = in_order(3);
  std::string bytes = recording.file().substr(0, recording.data_offset() + 70);
  bytes.replace(48, 8, 8, '\0');
  const Reading reading = read_bytes(bytes);
  EXPECT_EQ(reading.ips(), count_up(2));
  EXPECT_TRUE(reading.noted(kNeverFinished));
}

TEST(Reader, SurvivesDamageToAnyByte) {
  const std::string whole = in_order(3).file();
  size_t refused = 0;
  for (size_t position = 0; position < whole.size(); ++position) {
    for (const char value : {'\0', '\x7f', '\xff'}) {
      std::string damaged = whole;
      damaged[position] = value;
      if (!error_of(damaged).empty()) ++refused;
    }
  }
  EXPECT_GE(refused, 24U);
  EXPECT_LT(refused, whole.size());
}

TEST(Reader, SaysWhatAFileIsThatIsNoRecording) {
  const auto says = [](std::string_view bytes, std::string_view words) {
    EXPECT_NE(error_of(bytes).find(words), std::string::npos) << error_of(bytes);
  };
  says("", "is empty");
  says("\x1f\x8b\x08", "gzip");
  says(compressed(in_order(1).file()), "zstd");
  says(std::string_view("\3757zXZ\0\0", 7), "xz");
  says("BZh91AY&SY", "bzip2");
  says("\177ELF\2\1\1", "ELF");
  says("         swapper     0 [000]  114.417185: cpu-clock:\n", "perf script");
  says("\1\2\3", "not a recording");
}

TEST(Reader, SkipsAndCountsWhatItDoesNotKnow) {
  Recording recording;
  recording.sample(1, 0);
  recording.data.record(63, Blob().u64(0)).record(32769, Blob().text("odd"));
  recording.data.record(65, Blob().u64(0).text("cycles", 64));
  recording.data.record(65, Blob().text("KVMPROF!").u16(1).u16(999).u32(0).u64(0));
  recording.data.record(71, Blob().u64(3 << 20).text("", 32)).text("", 3 << 20);
  recording.sample(2, 1);
  const Reading reading = read_bytes(recording.pipe());
  EXPECT_EQ(reading.records.size(), 2U);
  EXPECT_EQ(reading.ips(), count_up(2));
  EXPECT_TRUE(reading.noted(kUnknownRecords, "4"));
  EXPECT_TRUE(reading.noted(kAuxBytes, "3145728"));
  EXPECT_EQ(reading.statistics.records.at(RecordType::Auxtrace), 1U);
}

TEST(Reader, StopsAtARecordOfNoSize) {
  Recording recording = in_order(1);
  recording.data.u32(PERF_RECORD_SAMPLE).u32(0);
  recording.sample(5, 5);
  const Reading reading = read_bytes(recording.file());
  EXPECT_EQ(reading.ips(), count_up(1));
  EXPECT_TRUE(reading.noted(kImpossibleSize));
}

TEST(Reader, ExpandsOneStreamCutAnywhereIntoRecordsOfBothTypes) {
  const std::string packed = compressed(in_order(50'000).data.bytes);
  Recording recording;
  for (size_t start = 0; start < packed.size(); start += 999) {
    const std::string piece = packed.substr(start, 999);
    if (start % 2 == 0) {
      recording.data.record(81, Blob().text(piece));
    } else {
      recording.data.record(83, Blob().u64(piece.size()).text(piece, 1000));
    }
    recording.round();
  }
  const Reading reading = read_bytes(recording.pipe());
  EXPECT_EQ(reading.ips(), count_up(50'000));
  EXPECT_EQ(reading.diagnostics, "");
}

TEST(Reader, StopsAtDataThatExpandsWithoutEnd) {
  Blob filler;
  for (int count = 0; count < 256; ++count) filler.record(63, Blob().text("", 65'000));
  const std::string packed = compressed(filler.bytes);
  Recording recording = in_order(1);
  for (int count = 0; count < 1000; ++count) recording.data.record(81, Blob().text(packed));
  const Reading reading = read_bytes(recording.pipe());
  EXPECT_EQ(reading.ips(), count_up(1));
  EXPECT_TRUE(reading.noted(kExpandsTooMuch));
}

// At each round's end perf lets go of what is no later than the newest of the round before.
class NaiveOrder {
 public:
  void add(uint64_t time, uint64_t ip) {
    newest_ = std::max(newest_, time);
    if (time == 0) {
      order_.push_back(ip);
    } else {
      waiting_.emplace_back(time, ip);
    }
  }
  void round() { release(std::exchange(limit_, newest_)); }
  const Ips& finish() {
    release(UINT64_MAX);
    return order_;
  }

 private:
  void release(uint64_t limit) {
    std::ranges::sort(waiting_);
    std::erase_if(waiting_, [&](const auto& entry) {
      if (entry.first <= limit) order_.push_back(entry.second);
      return entry.first <= limit;
    });
  }

  std::vector<std::pair<uint64_t, uint64_t>> waiting_;
  Ips order_;
  uint64_t newest_ = 0;
  uint64_t limit_ = 0;
};

TEST(Reader, OrdersRecordsAsANaiveModelDoes) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    Recording recording;
    NaiveOrder model;
    const uint64_t spread = 1 + (random() % 300);
    for (const uint64_t ip : count_up(seed == 0 ? 80'000 : random() % 3000)) {
      const uint64_t time = random() % 20 == 0 ? 0 : (ip / 4) + (random() % spread);
      recording.sample(time, ip);
      model.add(time, ip);
      if (random() % 200 == 0) {
        recording.round();
        model.round();
      }
    }
    EXPECT_EQ(read_bytes(recording.pipe()).ips(), model.finish()) << seed;
  }
}

TEST(Reader, MergesTheStreamsOfADirectoryWithoutReadingThemWhole) {
  constexpr uint64_t kSamples = 120'000;
  std::array<Recording, 3> streams;
  // Each stream drains two CPUs in turn, so its times keep jumping back.
  for (uint64_t start = 0; start < kSamples; start += 600) {
    for (uint64_t cpu = 0; cpu < 6; ++cpu) {
      for (uint64_t ip = start + cpu; ip < start + 600; ip += 6)
        streams[cpu / 2].sample(ip + 1, ip);
    }
  }
  Recording header;
  header.round();
  FakeTree tree;
  tree.write("data", header.file());
  tree.write("data.3", "");
  for (size_t index = 0; index < streams.size(); ++index) {
    tree.write("data." + std::to_string(index), streams[index].data.bytes);
  }
  EXPECT_EQ(Reading(tree.root()).ips(), count_up(kSamples));

  Diagnostics diagnostics;
  const auto reader = open_recording(tree.root(), diagnostics);
  RecordBatch batch;
  ASSERT_TRUE(reader->read(batch));
  EXPECT_LT(reader->statistics().bytes_read, reader->statistics().bytes_total / 2);
}

TEST(Reader, LookingAheadTakesNothingAway) {
  const MemoryFile file(in_order(10'000).pipe());
  Diagnostics diagnostics;
  const auto reader = open_recording(file.path(), diagnostics);
  uint64_t seen = 0;
  reader->look_ahead([&](const Record& record) {
    EXPECT_EQ(record.time, ++seen);
    return seen < 5000;
  });
  EXPECT_EQ(seen, 5000U);
  uint64_t delivered = 0;
  for (RecordBatch batch; reader->read(batch);) {
    for (const Record& record : batch.records) ASSERT_EQ(record.time, ++delivered);
  }
  EXPECT_EQ(delivered, 10'000U);
}

TEST(Reader, DeliversFromAPipeThatIsStillOpen) {
  Recording recording = in_order(3);
  recording.round();
  recording.round();
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const UniqueFd out(ends[0]);
  const UniqueFd in(ends[1]);
  ASSERT_TRUE(write_fully(in.get(), as_bytes(recording.pipe())));
  Diagnostics diagnostics;
  const auto reader = open_recording(path_of_fd(out.get()), diagnostics);
  RecordBatch batch;
  ASSERT_TRUE(reader->read(batch));
  EXPECT_EQ(batch.records.size(), 3U);
}

TEST(Reader, NotesAFileThatShrinksWhileItIsRead) {
  const MemoryFile file(in_order(50'000).file());
  std::string noted;
  Diagnostics diagnostics(as_lines([&](std::string_view note) { noted += note; }));
  const auto reader = open_recording(file.path(), diagnostics);
  ASSERT_EQ(truncate(file.path().c_str(), 0), 0);
  for (RecordBatch batch; reader->read(batch);) EXPECT_FALSE(batch.records.empty());
  EXPECT_NE(noted.find(kCutShort.name), std::string::npos);
}

}  // namespace
}  // namespace kvmprof::perfdata
