#include <sys/socket.h>

#include <gtest/gtest.h>

#include "guest/task_kernel.h"
#include "probe_threads.h"
#include "records/guest_sample_encoder.h"
#include "vcpu_glimpse.h"

namespace kvmprof::probe::child {
namespace {

using perfdata::CpuMode;
using std::chrono::microseconds;
using Chain = std::vector<uint64_t>;

constexpr int kVmm = 200;
constexpr int kVcpuTid = 201;
constexpr uint64_t kEventId = 77;
constexpr uint64_t kCode = 0x401000;
constexpr uint64_t kFrame = 0x7ffc'0000'0040;

ProbeSampling sampling_of(uint64_t fields) {
  return {.attr = {.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                  PERF_SAMPLE_ID | fields},
          .id = kEventId};
}

perfdata::Sample sample_at(uint64_t ip, CpuMode mode = CpuMode::GuestKernel) {
  perfdata::Sample sample;
  sample.pid = kVmm;
  sample.tid = kVcpuTid;
  sample.time = 1000;
  sample.ip = ip;
  sample.mode = mode;
  return sample;
}

// Records as a reader of the recording sees them.
struct Decoded {
  Decoded(Bytes records, const perfdata::Attr& attr) {
    ByteReader reader(records);
    while (const auto record = perfdata::take_record(reader)) {
      if (record->type != perfdata::RecordType::Sample) {
        extensions.push_back(decode_extension(*record, std::endian::native).value());
        continue;
      }
      EXPECT_TRUE(decode_sample(*record, attr, std::endian::native, samples.emplace_back()));
      chains.emplace_back();
      for (ByteReader words = samples.back().callchain; !words.at_end();)
        chains.back().push_back(words.u64());
    }
  }

  std::vector<perfdata::Extension> extensions;
  std::vector<perfdata::Sample> samples;
  std::vector<Chain> chains;
};

// A vCPU with the same sample and registers each millisecond.
class FakeCapture final : public VcpuCapture {
 public:
  std::optional<VcpuSnapshot> next(bool holds) override {
    EXPECT_FALSE(is_held);
    if (asked.size() == count) {
      if (fails) fail("the signal does not arrive");
      return std::nullopt;
    }
    asked.push_back(is_held = holds);
    return VcpuSnapshot{.taken = Clock::time_point(std::chrono::milliseconds(asked.size())),
                        .samples = samples,
                        .lost = lost,
                        .is_held = holds,
                        .registers = holds ? std::optional(registers) : std::nullopt,
                        .holding_since = holding_since};
  }
  std::optional<VcpuSnapshot> next_untraced() override {
    ++untraced_waits;
    samples.front().time = clock_time(CLOCK_MONOTONIC);
    return VcpuSnapshot{.samples = samples, .is_untraced = true};
  }
  HoldCost release() override {
    EXPECT_TRUE(std::exchange(is_held, false));
    on_release();
    return {hold, {}};
  }
  VcpuSnapshot stop() override { return {.samples = left_over}; }

  size_t count = 1;
  bool fails = false;
  std::vector<perfdata::Sample> samples = {sample_at(kCode)};
  std::vector<perfdata::Sample> left_over;
  guest::VcpuState registers;
  uint64_t lost = 0;
  uint64_t holding_since = 0;
  microseconds hold{10};
  std::function<void()> on_release = [] {};

  std::vector<bool> asked;
  int untraced_waits = 0;
  bool is_held = false;
};

// The guest runs the process "worker", whose code at kCode was called from kCode + 0x40.
class Sampler : public testing::Test {
 public:
  Sampler() {
    guest::PageTableBuilder& tables = linux_guest.user_spaces.at(task);
    linux_guest.set_vmas(task, {{range_of(kCode, 4096), linux_guest.open("program"), 1}});
    tables.write(GuestVirtual(kCode), ByteBuffer(1), guest::PageTableBuilder::kUser);
    set_caller(kCode + 0x40);
    capture.registers = linux_guest.run(task, kCode);
    capture.registers.registers[guest::VcpuState::Sp] = kFrame - 16;
    capture.registers.registers[guest::VcpuState::Bp] = kFrame;
    interval.changes.tid = kVcpuTid;
    shared->may_hold = true;
    publish_plans();
  }

  static std::array<UniqueFd, 2> socket_pair() {
    std::array<int, 2> fds{-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM, 0, fds.data());
    return {UniqueFd(fds[0]), UniqueFd(fds[1])};
  }
  void set_caller(uint64_t address) {
    linux_guest.user_spaces.at(task).write(GuestVirtual(kFrame),
                                           bytes_of(std::array<uint64_t, 2>{0, address}),
                                           guest::PageTableBuilder::kUser);
  }
  void publish_plans() {
    probe.publish({std::make_shared<guest::GuestUnwindPlan>(linux_guest.ram, linux_guest.kernel,
                                                            guest::GuestModules{},
                                                            guest::GuestUnwind::FramePointers),
                   guest::open_task_reader(linux_guest.kernel, probe.mm_records(), diagnostics)});
  }
  void receive() {
    ProbeInbox inbox;
    for (bool is_flushed = false; !is_flushed;) {
      is_flushed = probe.outbox().flush();
      inbox.receive(ends[1].get(),
                    [this](ProbeMessage, Bytes bytes) { ByteWriter(records).bytes(bytes); });
    }
  }
  Decoded received() {
    receive();
    return {records, settings.sampling->attr};
  }
  Decoded run() {
    sample_vcpu(probe, capture, interval);
    return received();
  }

  guest::TaskKernel linux_guest{true};
  GuestVirtual task = linux_guest.add_process("worker");
  Diagnostics diagnostics;
  ProbeSettings settings{.vmm = kVmm, .sampling = sampling_of(PERF_SAMPLE_CALLCHAIN)};
  std::unique_ptr<ProbeSharedMemory> shared = std::make_unique<ProbeSharedMemory>();
  ProbeCounts& counts = shared->counts;
  TraceInterval interval;
  std::array<UniqueFd, 2> ends = socket_pair();
  ProbeState probe{settings, *shared, ends[0].get()};
  FakeCapture capture;
  ByteBuffer records;
};

TEST_F(Sampler, SendsTheMapAndTheTaskAheadOfASampleWithTheGuestsStack) {
  const Decoded got = run();
  EXPECT_EQ(got.chains, (std::vector<Chain>{{PERF_CONTEXT_USER, kCode, kCode + 0x40}}));
  EXPECT_EQ(got.samples.at(0).mode, CpuMode::GuestUser);
  EXPECT_EQ(got.samples.at(0).id, kEventId);
  const auto& map = std::get<perfdata::GuestMap>(got.extensions.at(0));
  const auto& found = std::get<perfdata::GuestTask>(got.extensions.at(1));
  EXPECT_EQ(std::tie(map.path, map.start, map.mm), std::tuple("/program", kCode, 1));
  EXPECT_EQ(std::tie(found.machine, found.vcpu_tid, found.comm, found.mm),
            std::tuple(kVmm, kVcpuTid, "worker", 1));
  EXPECT_EQ(counts.stops[static_cast<size_t>(unwind::StopReason::Complete)], 1);
  EXPECT_EQ(counts.lacks_first_page, 1);
  EXPECT_EQ(counts.holds.longest(), microseconds(10));
  EXPECT_EQ(interval.last_sample, 1000);
}

TEST_F(Sampler, ReadsTheStackDuringTheHoldAndNamesFilesAfterIt) {
  capture.on_release = [this] {
    EXPECT_TRUE(received().extensions.empty());
    set_caller(kCode + 0x80);
  };
  const Decoded got = run();
  EXPECT_EQ(got.chains.at(0).back(), kCode + 0x40);
  EXPECT_EQ(got.extensions.size(), 2);
}

TEST_F(Sampler, GivesTheStackOnlyToSamplesThatTheRegistersShow) {
  capture.holding_since = 1000;
  capture.samples = {sample_at(kCode - 15), sample_at(kCode - 16), sample_at(kCode + 1),
                     sample_at(kCode, CpuMode::Kernel), sample_at(kCode)};
  capture.samples.back().time = 999;
  EXPECT_EQ(run().chains,
            (std::vector<Chain>{{PERF_CONTEXT_USER, kCode - 15, kCode + 0x40}, {}, {}, {}, {}}));
  EXPECT_EQ(counts.moved_on, 3);
}

TEST_F(Sampler, CountsRegistersOfAnotherGuest) {
  capture.registers.idt_base = 0x1000;
  const Decoded got = run();
  EXPECT_EQ(got.chains, std::vector<Chain>(1));
  EXPECT_TRUE(got.extensions.empty());
  EXPECT_EQ(counts.foreign, 1);
}

TEST_F(Sampler, KnowsAKernelWithoutAnIdtByItsGdt) {
  capture.registers.gdt_base = std::exchange(capture.registers.idt_base, 0);
  EXPECT_EQ(run().chains.at(0).size(), 3);
}

TEST(HoldCost, IncludesTheTimeInWhichTheTracerWasBusy) {
  const auto cost = [](uint64_t ready) {
    const HoldCost of = HoldCost::of(/*sampled=*/1000, ready, /*woken=*/5000, /*released=*/5100);
    return std::vector{of.hold.count(), of.approach.count()};
  };
  EXPECT_EQ(cost(500), (std::vector<int64_t>{100, 4000}));
  EXPECT_EQ(cost(4900), (std::vector<int64_t>{4000, 100}));
}

TEST(VcpuGlimpse, ShowsNoRegistersOfAnEncryptedVcpu) {
  EXPECT_FALSE(VcpuGlimpse().shows_registers());
  EXPECT_FALSE((VcpuGlimpse{{GuestVirtual(0), GuestVirtual(0xfff0)}}.shows_registers()));
  EXPECT_TRUE((VcpuGlimpse{{GuestVirtual(0), GuestVirtual(kCode)}}.shows_registers()));
}

TEST_F(Sampler, CountsATaskThatDoesNotOwnThePageTables) {
  linux_guest.run(linux_guest.add_process("next"), kCode);
  EXPECT_TRUE(run().extensions.empty());
  EXPECT_EQ(counts.taskless, 1);
}

TEST_F(Sampler, HoldsNothingWithoutAPlan) {
  probe.publish({});
  EXPECT_EQ(run().samples.at(0).mode, CpuMode::GuestKernel);
  EXPECT_EQ(capture.asked, std::vector{false});
  EXPECT_EQ(counts.unplanned, 1);
}

TEST_F(Sampler, HoldsForAWatcherThatAsksForRegisters) {
  probe.publish({});
  EXPECT_FALSE(probe.ask_for_registers());
  EXPECT_EQ(run().samples.at(0).mode, CpuMode::GuestUser);
  EXPECT_EQ(probe.ask_for_registers().value().ip, kCode);
  EXPECT_EQ(counts.unplanned, 1);
}

TEST_F(Sampler, KeepsHoldsToAFifthOfTheTime) {
  capture.count = 2000;
  capture.hold = microseconds(800);
  capture.on_release = [this] { receive(); };
  EXPECT_EQ(run().samples.size(), 2000);
  // A fifth of two seconds, and the 50 ms that it starts with.
  EXPECT_NEAR(static_cast<double>(counts.holds.count()), (400 + 50) / 0.8, 15);
  EXPECT_EQ(counts.spared, 2000 - counts.holds.count());
}

TEST_F(Sampler, HoldsNothingAndCountsLossWhileTheRecorderDoesNotRead) {
  while (probe.outbox().offer_sample(ByteBuffer(4096))) continue;
  capture.count = 3;
  capture.lost = 10;
  sample_vcpu(probe, capture, interval);
  EXPECT_EQ(capture.asked, std::vector(3, false));
  EXPECT_EQ(counts.lost, 33);
}

TEST_F(Sampler, SendsWhatIsLeftWhenTheCaptureFails) {
  capture.fails = true;
  capture.left_over = {sample_at(kCode + 7)};
  EXPECT_THROW(run(), Error);
  EXPECT_EQ(received().samples.at(1).ip, kCode + 7);
}

TEST_F(Sampler, TracesAnIdleVmAgainAfterItsFirstSample) {
  shared->last_active = clock_time(CLOCK_MONOTONIC) - 6'000'000'000;
  probe.wakefulness().begin_rest();
  EXPECT_EQ(run().chains, (std::vector<Chain>{{}, {PERF_CONTEXT_USER, kCode, kCode + 0x40}}));
  EXPECT_EQ(capture.untraced_waits, 1);
  EXPECT_EQ(counts.woken, 1);
  EXPECT_FALSE(probe.wakefulness().is_resting());
}

TEST_F(Sampler, EndsWithTheProbe) {
  capture.count = 100;
  capture.on_release = [this] { probe.wakefulness().stop(); };
  EXPECT_EQ(run().samples.size(), 1);
}

class Encoder : public testing::Test {
 public:
  Decoded encode() { return {encoder.encode(sample_at(0x100), {}, &stack), sampling.attr}; }

  ProbeSampling sampling = sampling_of(PERF_SAMPLE_CALLCHAIN);
  GuestSampleEncoder encoder{sampling, kVmm, kVcpuTid};
  guest::GuestStack stack{.kernel = {0x102, 0x200}, .user = {0x300, 0x400}};
};

TEST_F(Encoder, StartsAtTheSamplesAddressAndEndsAtAForgedMarker) {
  stack.kernel.insert(stack.kernel.end(), {PERF_CONTEXT_GUEST, 0x500});
  EXPECT_EQ(encode().chains.at(0),
            (Chain{PERF_CONTEXT_KERNEL, 0x100, 0x200, PERF_CONTEXT_USER, 0x300, 0x400}));
}

TEST_F(Encoder, LeavesOutThePartThatTheEventExcludes) {
  sampling.attr.set(perfdata::AttrFlag::ExcludeCallchainKernel);
  EXPECT_EQ(encode().chains.at(0), (Chain{PERF_CONTEXT_USER, 0x300, 0x400}));
  sampling.attr.set(perfdata::AttrFlag::ExcludeCallchainUser);
  EXPECT_EQ(encode().chains.at(0), Chain{});
}

TEST_F(Encoder, FitsTheLongestChainAndTheLargestCopyIntoOneRecord) {
  sampling = sampling_of(PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
  sampling.max_frames = 100'000;
  sampling.attr.sample_regs_user = 0xff0fff;
  sampling.attr.sample_stack_user = 65'528;
  const ByteBuffer copy(65'528);
  stack = {.kernel = Chain(encoder.max_frames(), 0x200),
           .user_registers = unwind::X86Registers(unwind::X86Registers::kAbi64),
           .user_copy = copy};
  const Decoded got = encode();
  EXPECT_EQ(got.chains.at(0).size(), 8001);
  EXPECT_GT(got.samples.at(0).user_stack.size(), 1000);
}

}  // namespace
}  // namespace kvmprof::probe::child
