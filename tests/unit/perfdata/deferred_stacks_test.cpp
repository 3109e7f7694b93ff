#include "kvmprof/perfdata/read/deferred_stacks.h"

#include "recordings.h"

namespace kvmprof::perfdata {
namespace {

constexpr uint64_t kKernel = PERF_CONTEXT_KERNEL;
constexpr uint64_t kUser = PERF_CONTEXT_USER;
constexpr auto kDeferred = static_cast<uint64_t>(-640);

// A stream as perf writes it with `--call-graph fp,defer`.
struct DeferringRecording : Recording {
  explicit DeferringRecording(std::endian byte_order = std::endian::little)
      : Recording{.order = byte_order} {}

  // Its ip is its time.
  void sample(uint64_t time, uint32_t tid, const Ips& chain,
              uint16_t mode = PERF_RECORD_MISC_KERNEL) {
    Blob body = blob().u64(time).u32(7).u32(tid).u64(time).u64(chain.size());
    for (const uint64_t entry : chain) body.u64(entry);
    data.u32(PERF_RECORD_SAMPLE).u16(mode).u16(8 + body.bytes.size()).text(body.bytes);
  }

  void user_half(uint64_t time, uint32_t tid, uint64_t cookie, const Ips& ips) {
    Blob body = blob().u64(cookie).u64(ips.size());
    for (const uint64_t ip : ips) body.u64(ip);
    data.record(22, body.u32(7).u32(tid).u64(time));
  }

  Reading read() const {
    Blob event = attr();
    event.bytes.replace(
        24, 8,
        blob()
            .u64(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN)
            .bytes);
    event.bytes[44] = order == std::endian::big ? '\x03' : '\xc0';  // bits 38 and 39 of the flags
    return read_bytes(blob().u64(kMagic).u64(16).record(64, event.u64(5)).bytes + data.bytes);
  }
};

std::vector<Ips> chains(const Reading& reading) {
  std::vector<Ips> found;
  for (const Record& record : reading.records) {
    Sample sample;
    EXPECT_EQ(record.type, RecordType::Sample);
    EXPECT_TRUE(
        decode_sample(record, reading.metadata.events[0].attr, reading.metadata.order, sample));
    for (found.emplace_back(); !sample.callchain.at_end();)
      found.back().push_back(sample.callchain.u64());
  }
  return found;
}

TEST(DeferredStacks, AreJoinedByThreadAndCookieInTimeOrder) {
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    DeferringRecording recording(order);
    recording.user_half(6, 8, 99, {20, 21});  // from a ring that was read first
    recording.sample(1, 8, {kKernel, 10, kDeferred, 99});
    recording.sample(2, 9, {kDeferred, 99}, PERF_RECORD_MISC_USER);
    recording.sample(3, 8, {kKernel, 11, kDeferred, 99});
    recording.sample(4, 0, {kKernel, 12});
    for (int i = 0; i < 3; ++i) recording.round();
    recording.user_half(7, 9, 99, {30});
    const Reading reading = recording.read();
    EXPECT_EQ(chains(reading), (std::vector<Ips>{{kKernel, 10, kUser, 20, 21},
                                                 {kUser, 30},
                                                 {kKernel, 11, kUser, 20, 21},
                                                 {kKernel, 12}}));
    EXPECT_EQ(reading.diagnostics, "");
  }
}

TEST(DeferredStacks, LoseTheirCookieWhenNoUserHalfComes) {
  DeferringRecording recording;
  recording.sample(1, 8, {kKernel, 10, kDeferred, 98});
  recording.sample(2, 8, {kDeferred, 98}, PERF_RECORD_MISC_USER);
  recording.user_half(3, 8, 99, {20});
  recording.data.record(22, recording.blob().u64(98).u64(UINT64_MAX).u32(7).u32(8).u64(4));
  const Reading reading = recording.read();
  EXPECT_EQ(chains(reading), (std::vector<Ips>{{kKernel, 10}, {kUser, 2}}));
  EXPECT_TRUE(reading.noted(kMissingUserStacks, "2")) << reading.diagnostics;
}

TEST(DeferredStacks, LetOthersOvertakeALongSleeper) {
  DeferringRecording recording;
  recording.sample(1, 8, {kKernel, 10, kDeferred, 99});
  const Ips deep(4096, 1);
  uint64_t time = 2;
  for (; recording.data.bytes.size() < DeferredStacks::kCapacity * 5 / 4; ++time)
    recording.sample(time, 9, deep);
  recording.user_half(time, 8, 99, {20});
  const Reading reading = recording.read();
  EXPECT_EQ(reading.records.size(), time - 1);
  EXPECT_EQ(chains(reading).back(), (Ips{kKernel, 10, kUser, 20}));
  EXPECT_TRUE(reading.noted(kLateRecords, "1")) << reading.diagnostics;
}

TEST(DeferredStacks, WaitNoLongerThanTheRecorderAllows) {
  Event event;
  event.attr.sample_type = PERF_SAMPLE_CALLCHAIN;
  DeferredStacks stacks({&event, 1}, std::endian::little, DeferredStacks::Overflow::GiveUp);
  const Blob body = Blob().u64(2).u64(kDeferred).u64(99);
  const Record sample{.type = RecordType::Sample, .body = as_bytes(body.bytes)};
  RecordBatch batch;
  stacks.push(sample, 10);
  EXPECT_FALSE(stacks.pop(batch, 10));
  EXPECT_TRUE(stacks.pop(batch, 11));

  stacks.push(sample, 20);
  const ByteBuffer filler(DeferredStacks::kCapacity);
  stacks.push({.type = RecordType::Extension, .body = filler}, 20);
  EXPECT_TRUE(stacks.pop(batch, 11));
  EXPECT_EQ(stacks.incomplete(), 2);
}

}  // namespace
}  // namespace kvmprof::perfdata
