#include "kvmprof/resolve/sample_resolver.h"

#include <linux/perf_event.h>

#include <deque>

#include <gtest/gtest.h>

#include "kvmprof/resolve/resolve_counters.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::resolve {
namespace {

using perfdata::CpuMode;
using perfdata::TaskRecord;
using Calls = std::vector<std::string>;

constexpr uint64_t kGuestText = 0xffffffff81000000;
constexpr int32_t kVmm = 200;

// Hands out what has been added since the last read.
class RecordVector : public perfdata::RecordSource {
 public:
  RecordVector() {
    constexpr uint64_t kSpAndIp = 3 << 7;
    metadata_.events.push_back(
        {.attr = {.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                 PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN |
                                 PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
                  .sample_regs_user = kSpAndIp,
                  .sample_stack_user = 16},
         .name = "guest-offcpu-time"});
  }

  void sample(CpuMode mode, int32_t pid, int32_t tid, uint64_t ip, bool with_stack = false) {
    static const ByteBuffer kZeros(16);
    perfdata::Sample sample{{.pid = pid, .tid = tid, .time = kTime}, mode};
    sample.ip = ip;
    if (with_stack) {
      sample.user_abi = PERF_SAMPLE_REGS_ABI_64;
      sample.user_registers = ByteReader(sample.user_stack = kZeros);
    }
    encode_sample(sample, attr(), bytes_.emplace_back());
    take(kTime);
  }
  void lasting_wait(const std::string& comm, int32_t tid, uint64_t period) {
    extension(perfdata::GuestTask{.machine = kVmm,
                                  .vcpu_tid = kVmm,
                                  .tid = tid,
                                  .comm = comm,
                                  .state = 'D',
                                  .switches = 3,
                                  .goes_on = true});
    perfdata::Sample sample{{.pid = kVmm, .tid = kVmm, .time = kTime}, CpuMode::GuestKernel};
    sample.ip = kGuestText;
    sample.period = period;
    encode_sample(sample, attr(), bytes_.emplace_back());
    take(kTime);
  }
  void sideband(const decltype(perfdata::Sideband::what)& what) {
    encode_sideband({.what = what}, attr(), bytes_.emplace_back());
    take(kTime);
  }
  void extension(const perfdata::Extension& extension, uint64_t time = kTime) {
    encode_extension(extension, time, bytes_.emplace_back());
    take(time);
  }

  const perfdata::Metadata& metadata() const override { return metadata_; }
  std::optional<size_t> event_with_id(uint64_t) const override { return 0; }
  perfdata::ReadStatistics statistics() const override { return {}; }
  void look_ahead(const std::function<bool(const perfdata::Record&)>&) override {}
  bool read(perfdata::RecordBatch& batch) override {
    batch.records = std::exchange(records_, {});
    return !batch.records.empty();
  }

 private:
  static constexpr uint64_t kTime = 1;

  const perfdata::Attr& attr() const { return metadata_.events.front().attr; }
  void take(uint64_t time) {
    ByteReader reader(bytes_.back());
    records_.push_back(*perfdata::take_record(reader));
    records_.back().time = time;
  }

  perfdata::Metadata metadata_;
  std::deque<ByteBuffer> bytes_;
  std::vector<perfdata::Record> records_;
};

// NOLINTNEXTLINE(misc-multiple-inheritance): a fixture must derive from testing::Test
class ResolverTest : public testing::Test, public SampleSink {
 public:
  void on_sample(const ResolvedSample& sample) override {
    Symbolizer& symbolizer = resolver.store().symbolizer();
    const FunctionId function = symbolizer.site(sample.frame).function;
    const Name dso = symbolizer.function(function).dso;
    samples.push_back(fmt::format("{} {} {} {}", machine_label(sample.task.vm), *sample.task.comm,
                                  dso ? *dso : "-", symbolizer.name(function)));
    calls.emplace_back("sample");
    last_frame = sample.frame;
    last_task = sample.task;
  }
  void on_sideband(const perfdata::Record&, const perfdata::Sideband&, Name) override {
    calls.emplace_back("sideband");
  }
  void on_extension(const perfdata::Extension&, uint64_t) override {
    calls.emplace_back("extension");
  }

  void describe(const std::string& name, int32_t vcpu, uint64_t time = 1) {
    records.extension(perfdata::VmDescription{.pid = kVmm, .name = name, .vcpus = {{0, vcpu}}},
                      time);
  }
  void boot(const std::string& function) {
    records.extension(perfdata::GuestCode{
        .machine = kVmm,
        .start = kGuestText,
        .end = kGuestText + 0x1000,
        .kallsyms =
            fmt::format("{:x} T {}\n{:x} T _etext\n", kGuestText, function, kGuestText + 0x1000)});
  }
  void kernel_sample(int32_t vcpu) { records.sample(CpuMode::GuestKernel, kVmm, vcpu, kGuestText); }
  void exit(int32_t pid) { records.sideband(TaskRecord{.exit = true, .pid = pid, .tid = pid}); }
  Calls run() {
    resolver.run(*this);
    return std::exchange(samples, {});
  }

  RecordVector& records = *new RecordVector;  // owned by the resolver
  Diagnostics diagnostics;
  SampleResolver resolver{std::unique_ptr<RecordVector>(&records), {.jobs = 2}, diagnostics};
  Calls samples;
  Calls calls;
  FrameId last_frame{};
  Task last_task;
};

TEST_F(ResolverTest, CallsComeInOrderAlsoBehindASampleThatWaitsToBeUnwound) {
  records.sample(CpuMode::User, 10, 10, 0x1000, /*with_stack=*/true);
  records.extension(perfdata::Heartbeat());
  records.sideband(perfdata::CommRecord{.pid = 10, .tid = 10, .name = "later"});
  records.sample(CpuMode::User, 10, 10, 0x1000);
  EXPECT_EQ(run(), Calls({"[host] :10 - ", "[host] later - "}));
  EXPECT_EQ(calls, Calls({"sample", "extension", "sideband", "sample"}));
  EXPECT_NE(resolver.unwind_stops(), unwind::StopCounts());
}

TEST_F(ResolverTest, AGuestsTaskAndMapsServeOneSample) {
  describe("web1", 201);
  records.extension(perfdata::GuestMap{kVmm, 7, 0x1000, 0x2000, 0, "/no/such/nginx"});
  records.extension(perfdata::GuestTask{kVmm, 201, 40, 41, "worker", 7});
  records.sample(CpuMode::GuestUser, kVmm, 201, 0x1800);
  records.sample(CpuMode::GuestUser, kVmm, 201, 0x1800);
  EXPECT_EQ(run(), Calls({"web1 worker nginx ", "web1 :201 - "}));
}

TEST_F(ResolverTest, GeneratedCodeInAGuestHasTheNameOfItsTimeAndProcess) {
  describe("web1", 201);
  const auto sample = [&](uint64_t mm) {
    records.extension(perfdata::GuestTask{kVmm, 201, 40, 41, "node", mm});
    records.sample(CpuMode::GuestUser, kVmm, 201, 0x1800);
  };
  records.extension(perfdata::GuestJitNames{kVmm, 7, false, "1800 10 first\n"});
  for (const uint64_t mm : {7U, 8U}) {
    records.extension(perfdata::GuestMap{kVmm, mm, 0x1000, 0x2000, 0, "//anon"});
    sample(mm);
  }
  // The sample is older than the reading, and so may be of either.
  records.extension(perfdata::GuestJitNames{kVmm, 7, false, "17f0 20 other\n", UINT64_MAX});
  sample(7);
  records.extension(perfdata::GuestJitNames{kVmm, 7, false, "17f0 20 second\n"});
  sample(7);
  records.extension(perfdata::GuestJitNames{kVmm, 7, true, ""});
  sample(7);
  EXPECT_EQ(run(), Calls({"web1 node [JIT] first", "web1 node [JIT] ", "web1 node [JIT] ",
                          "web1 node [JIT] second", "web1 node [JIT] "}));
}

TEST_F(ResolverTest, AnotherVmWithThePidInheritsNoKernelTaskOrMap) {
  describe("web1", 201);
  boot("web_idle");
  records.extension(perfdata::GuestMap{kVmm, 7, 0x1000, 0x2000, 0, "/no/such/nginx"});
  kernel_sample(201);
  records.extension(perfdata::GuestTask{kVmm, 201, 40, 41, "worker", 7});
  describe("db1", 201);
  kernel_sample(201);
  records.extension(perfdata::GuestTask{kVmm, 201, 50, 50, "postgres", 7});
  records.sample(CpuMode::GuestUser, kVmm, 201, 0x1800);
  EXPECT_EQ(run(), Calls({"web1 :201 [guest.kernel.kallsyms.200] web_idle", "db1 :201 - ",
                          "db1 postgres - "}));
}

TEST_F(ResolverTest, GuestsWithOneSymbolTableHaveItEachAtTheirOwnAddress) {
  constexpr uint64_t kStart = perfdata::GuestSymbolTable::kStart;
  records.extension(
      perfdata::GuestSymbolTable{5, fmt::format("{:x} T first\n{:x} T second\n{:x} T _etext\n",
                                                kStart, kStart + 0x800, kStart + 0x1000)});
  for (const auto& [vmm, text] : {std::pair(200, kGuestText), std::pair(300, kGuestText - 0x800)}) {
    records.extension(
        perfdata::GuestCode{.machine = vmm, .start = text, .end = text + 0x1000, .table = 5});
    records.sample(CpuMode::GuestKernel, vmm, vmm, kGuestText);
  }
  EXPECT_EQ(run(), Calls({"200 :200 [guest.kernel.kallsyms.200] first",
                          "300 :300 [guest.kernel.kallsyms.300] second"}));
}

TEST_F(ResolverTest, ARepeatedDescriptionIsOfTheSameVm) {
  describe("web1", 201);
  boot("web_idle");
  kernel_sample(201);
  describe("web1", 202, /*time=*/0);
  kernel_sample(202);
  EXPECT_EQ(run().back(), "web1 :202 [guest.kernel.kallsyms.200] web_idle");
  EXPECT_EQ(resolver.store().vms().size(), 1U);
}

TEST_F(ResolverTest, AVmsOwnVcpusMayOutlastItsExitButANewOneIsAnotherVms) {
  describe("web1", 201);
  boot("web_idle");
  exit(kVmm);
  kernel_sample(201);
  kernel_sample(301);
  EXPECT_EQ(run(), Calls({"web1 :201 [guest.kernel.kallsyms.200] web_idle", "200 :301 - "}));
}

TEST_F(ResolverTest, AForkOrAnExecEndsAVmOnlyOnceThatHasRun) {
  const TaskRecord fork{.pid = kVmm, .parent_pid = 1, .tid = kVmm, .parent_tid = 1};
  const perfdata::CommRecord exec{.pid = kVmm, .tid = kVmm, .exec = true, .name = "qemu"};
  describe("web1", 201, /*time=*/0);
  records.sideband(fork);
  records.sideband(exec);
  kernel_sample(201);
  records.sideband(fork);
  kernel_sample(201);
  records.sideband(exec);
  kernel_sample(201);
  EXPECT_EQ(run(), Calls({"web1 :201 - ", "200 :201 - ", "200 :201 - "}));
  EXPECT_EQ(resolver.store().vms().size(), 3U);
}

TEST_F(ResolverTest, ADescriptionWithoutATimeMayOvertakeTheEarlierVmsEnd) {
  describe("web1", 201, /*time=*/0);
  describe("db1", 301, /*time=*/0);
  kernel_sample(201);
  exit(kVmm);
  records.sideband(TaskRecord{.pid = kVmm, .parent_pid = 1, .tid = kVmm, .parent_tid = 1});
  kernel_sample(301);
  EXPECT_EQ(run(), Calls({"web1 :201 - ", "db1 :301 - "}));
}

TEST_F(ResolverTest, CountsLossesAndGuessedStacks) {
  records.extension(perfdata::GuestStackMethod{kVmm, "scan"});
  kernel_sample(201);
  records.sideband(perfdata::LostRecord{.only_samples = true, .count = 9});
  run();
  EXPECT_EQ(resolver.store().lost_samples(), 9U);
  EXPECT_EQ(diagnostics.times(kRecordsWereLost.name), 1U);
  EXPECT_EQ(diagnostics.times(kGuessedStacks.name), 1U);
}

TEST_F(ResolverTest, AnEpochKeepsItsNamesAndLaterOnesOnlyWhatStillRuns) {
  describe("web1", 201);
  boot("web_idle");
  kernel_sample(201);
  exit(kVmm);
  records.sideband(perfdata::CommRecord{.pid = 10, .tid = 10, .name = "daemon"});
  records.sideband(
      perfdata::MmapRecord{.pid = 10, .tid = 10, .size = 0x2000, .path = "/no/daemon"});
  run();
  std::shared_ptr<SymbolStore> first = resolver.epoch();
  const FrameId frame = last_frame;
  const Task task = last_task;
  const std::weak_ptr<const Dso> kernel = first->stacks().frames[frame].dso->weak_from_this();

  resolver.start_epoch();
  resolver.start_epoch();
  records.sample(CpuMode::User, 10, 10, 0x1000);
  EXPECT_EQ(run(), Calls({"[host] daemon daemon "}));
  EXPECT_TRUE(resolver.store().vms().empty());
  EXPECT_EQ(resolver.store().stacks().frames.size(), 1U);

  EXPECT_EQ(first->symbolizer().name(first->symbolizer().site(frame).function), "web_idle");
  EXPECT_EQ(*task.comm, ":201");
  EXPECT_EQ(task.vm->name, "web1");
  first.reset();
  EXPECT_TRUE(kernel.expired());
}

TEST_F(ResolverTest, AWaitCountsAtEachLookUntilOneEndsItAndOutlastsAnEpoch) {
  describe("web1", kVmm);
  boot("io_schedule");
  records.lasting_wait("dd", 7, 100);
  EXPECT_EQ(run(), Calls({"web1 dd [guest.kernel.kallsyms.200] io_schedule"}));
  EXPECT_EQ(std::tuple(last_task.guest_state, last_task.guest_switches, last_task.vcpu),
            std::tuple('D', 3U, -1));

  // While samples are skipped, a wait is only noted.
  resolver.skip_samples(true);
  records.lasting_wait("tar", 8, 100);
  records.extension(perfdata::GuestLook{kVmm, 100});
  EXPECT_EQ(run(), Calls());
  resolver.skip_samples(false);
  resolver.start_epoch();
  records.lasting_wait("sync", 9, 0);
  records.extension(perfdata::GuestLook{kVmm, 100, {7}});
  records.extension(perfdata::GuestLook{.machine = kVmm, .ends_all = true});
  records.extension(perfdata::GuestLook{kVmm, 100});
  EXPECT_EQ(run(), Calls({"web1 tar [guest.kernel.kallsyms.200] io_schedule",
                          "web1 sync [guest.kernel.kallsyms.200] io_schedule"}));
  EXPECT_EQ(last_task.guest_switches, 0U);
}

TEST_F(ResolverTest, ManyLooksAtManyWaitsAreJoinedAndKeepTheirTime) {
  constexpr int32_t kTasks = 4000;
  constexpr uint64_t kLooks = 3000;
  for (int32_t tid = 1; tid <= kTasks; ++tid) records.lasting_wait("crowd", tid, 0);
  for (uint64_t look = 0; look < kLooks; ++look) records.extension(perfdata::GuestLook{kVmm, 10});
  records.extension(perfdata::GuestLook{kVmm, 10, {1}});
  uint64_t count = 0;
  std::vector<uint64_t> times(kTasks + 1);
  SampleVisitor sink([&](const ResolvedSample& sample) {
    ++count;
    times[static_cast<size_t>(sample.task.guest_tid)] += sample.period;
  });
  resolver.run(sink);
  EXPECT_LT(count, kTasks * kLooks / 2);
  EXPECT_EQ(times[1], 10 * kLooks);
  EXPECT_EQ(std::ranges::count(times, 10 * (kLooks + 1)), kTasks - 1);
}

}  // namespace
}  // namespace kvmprof::resolve
