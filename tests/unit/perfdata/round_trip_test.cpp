// What Writer wrote is what Reader reads, for any layout of samples in any form of file.
#include <random>

#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/perfdata/write/writer.h"

#include "recordings.h"

namespace kvmprof::perfdata {
namespace {

constexpr uint64_t kAlways = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TIME;
constexpr uint64_t kSometimes =
    PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_ADDR | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |
    PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW | PERF_SAMPLE_STACK_USER |
    PERF_SAMPLE_WEIGHT | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_TRANSACTION |
    PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_CGROUP |
    PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE | PERF_SAMPLE_AUX;

// The fields that its event asks for.
std::string describe(const Sample& sample, const Attr& attr) {
  std::string text = fmt::format("{} at {}", sample.id, sample.time);
  const auto add = [&](uint64_t field, const auto& value) {
    if (attr.samples(field)) text += fmt::format(" {}", value);
  };
  add(PERF_SAMPLE_IP, sample.ip);
  add(PERF_SAMPLE_TID, fmt::format("{}/{}", sample.pid, sample.tid));
  add(PERF_SAMPLE_ADDR, sample.address);
  add(PERF_SAMPLE_STREAM_ID, sample.stream_id);
  add(PERF_SAMPLE_CPU, sample.cpu);
  add(PERF_SAMPLE_PERIOD, sample.period);
  add(PERF_SAMPLE_CALLCHAIN, as_text(sample.callchain.at(0).rest()));
  add(PERF_SAMPLE_RAW, as_text(sample.raw));
  add(PERF_SAMPLE_STACK_USER, as_text(sample.user_stack));
  add(PERF_SAMPLE_WEIGHT, sample.weight);
  add(PERF_SAMPLE_DATA_SRC, sample.data_source);
  add(PERF_SAMPLE_TRANSACTION, sample.transaction);
  add(PERF_SAMPLE_PHYS_ADDR, sample.physical_address);
  add(PERF_SAMPLE_CGROUP, sample.cgroup);
  add(PERF_SAMPLE_DATA_PAGE_SIZE, sample.data_page_size);
  add(PERF_SAMPLE_CODE_PAGE_SIZE, sample.code_page_size);
  add(PERF_SAMPLE_AUX, as_text(sample.aux));
  return text;
}

std::string describe(const Sideband& comm) {
  return fmt::format("{} at {}", std::get<CommRecord>(comm.what).name, comm.id.time);
}

class RandomRecording {
 public:
  explicit RandomRecording(unsigned seed) : random_(seed) {
    for (char& letter : letters_) letter = static_cast<char>('a' + below(26));
    for (uint64_t index = 0, count = 1 + below(4); index < count; ++index) {
      Attr attr{.sample_type = kAlways | (random_() & kSometimes)};
      attr.set(AttrFlag::SampleIdAll);
      metadata_.events.push_back({.attr = attr, .name = "e", .ids = {index + 1}, .leader = index});
    }
    Writer writer(file.open(), {"test", seed % 2 == 0, seed % 4 < 2 ? 0 : 1}, metadata_);
    writer.finish_init();
    for (uint64_t time = 1, count = below(600); time <= count; ++time) {
      writer.write(next_record(time));
      ByteBuffer round_end;
      encode_record({.type = RecordType::FinishedRound}, round_end);
      if (below(50) == 0) writer.write(round_end);
      if (below(50) == 0) writer.flush();
    }
    seed % 8 < 4 ? writer.finish(metadata_) : writer.flush();
  }

  MemoryFile file;
  std::vector<std::string> written;

 private:
  uint64_t below(uint64_t limit) { return random_() % limit; }
  int32_t number() { return static_cast<int32_t>(random_()); }
  std::string_view text(size_t size) { return std::string_view(letters_).substr(below(100), size); }

  ByteBuffer next_record(uint64_t time) {
    const Event& event = metadata_.events[below(metadata_.events.size())];
    const SampleId id{number(), number(), time, event.ids[0], random_(), number()};
    ByteBuffer bytes;
    if (below(8) == 0) {
      const Sideband comm{id, CommRecord{.name = text(below(16))}};
      encode_sideband(comm, event.attr, bytes);
      written.push_back(describe(comm));
      return bytes;
    }
    Sample sample{id};
    for (uint64_t* field : {&sample.ip, &sample.address, &sample.period, &sample.weight,
                            &sample.data_source, &sample.transaction, &sample.physical_address,
                            &sample.cgroup, &sample.data_page_size, &sample.code_page_size}) {
      *field = random_();
    }
    sample.callchain = ByteReader(as_bytes(text(8 * below(20))));
    sample.aux = as_bytes(text(8 * below(4)));
    sample.raw = as_bytes(text(4 + (8 * below(10))));
    sample.user_stack = as_bytes(text(below(20) == 0 ? below(60'000) : below(3)));
    encode_sample(sample, event.attr, bytes);
    written.push_back(describe(sample, event.attr));
    return bytes;
  }

  std::mt19937_64 random_;
  std::string letters_ = std::string(60'100, ' ');
  Metadata metadata_;
};

TEST(Writer, RandomRecordingsAreReadBack) {
  for (unsigned seed = 0; seed < 48; ++seed) {
    const RandomRecording recording(seed);
    const Reading reading(recording.file.path());
    std::vector<std::string> read;
    for (const Record& record : reading.records) {
      const Attr& attr = reading.metadata.events.at(record.event).attr;
      if (Sample sample; record.type != RecordType::Sample) {
        read.push_back(describe(decode_sideband(record, attr, std::endian::native).value()));
      } else if (decode_sample(record, attr, std::endian::native, sample)) {
        read.push_back(describe(sample, attr));
      }
    }
    EXPECT_TRUE(read == recording.written) << "seed " << seed;
  }
}

}  // namespace
}  // namespace kvmprof::perfdata
