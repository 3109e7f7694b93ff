#include <gtest/gtest.h>

#include "guests/vcpu_timeline_observer.h"
#include "recording_fakes.h"

namespace kvmprof::record {
namespace {

constexpr int32_t kVmm = 1 << 23;  // above any pid that the kernel gives out

class GuestObserversTest : public SinkInMemory {
 protected:
  void run_vm(const std::string& name, int tid) {
    guests_.synthesize({.pid = kVmm, .name = name, .vcpus = {{.index = 0, .tid = tid}}});
  }

  GuestSynthesizer guests_{sink, {{.symbols = {.vm = "web1", .origin = "web1.txt"}}}, false};
};

TEST_F(GuestObserversTest, AVmWithAUsedPidIsDescribedAfterItsStart) {
  run_vm("web1", 11);
  EXPECT_EQ(take(), (Lines{"0 vm web1", "0 symbols web1.txt"}));
  guests_.on_process({.pid = kVmm, .time = 500});
  run_vm("db1", 12);
  EXPECT_EQ(take(), Lines{"500 vm db1"});
  EXPECT_FALSE(guests_.has_run_a_vcpu(11));
  EXPECT_TRUE(guests_.build_ids().empty());
  guests_.on_process({.pid = kVmm, .time = 900});
  run_vm("web1", 13);
  EXPECT_EQ(take(), (Lines{"900 vm web1", "900 symbols web1.txt"}));
}

TEST_F(GuestObserversTest, ADescriptionHasNoTimeOnceReadersHavePassedTheStart) {
  sink.write(fork_of(kVmm), 500);
  guests_.on_process({.pid = kVmm, .time = 500});
  sink.finish_round();
  run_vm("db1", 12);
  sink.finish_round();
  run_vm("db1", 12);
  EXPECT_EQ(take(),
            (Lines{"500 FORK", "0 FINISHED_ROUND", "500 vm db1", "0 FINISHED_ROUND", "0 vm db1"}));
}

TEST_F(GuestObserversTest, AVmThatHasEndedIsForgottenAtASwitch) {
  run_vm("web1", 11);
  RotationPreamble preamble(events);
  guests_.forget_unused(preamble);
  EXPECT_EQ(guests_.build_ids().size(), 1U);
  preamble.add({.type = perfdata::RecordType::Sample, .time = 5'000'000'000}, {});
  guests_.forget_unused(preamble);
  EXPECT_TRUE(guests_.build_ids().empty());
  EXPECT_FALSE(guests_.has_run_a_vcpu(11));
}

TEST_F(GuestObserversTest, TheTimelineGoesByRolesAndNotByPositions) {
  VcpuTimelineObserver timeline({.entries = 1, .wakeups = 0}, sink, guests_);
  EXPECT_TRUE(timeline.on_sample(0, sample_at(5, kVmm)));
  EXPECT_FALSE(guests_.has_run_a_vcpu(kVmm));
  EXPECT_TRUE(timeline.on_sample(1, sample_at(6, kVmm)));
  EXPECT_TRUE(guests_.has_run_a_vcpu(kVmm));
}

TEST_F(GuestObserversTest, HeartbeatsBeginWithSampling) {
  VcpuTimelineObserver timeline({.entries = 0, .wakeups = 1}, sink, guests_);
  timeline.on_moment(Moment::Flush);
  timeline.on_overflow(2, 30, 40);
  EXPECT_EQ(take(), Lines{"30 full 2"});
  timeline.on_moment(Moment::SamplingBegan);
  timeline.on_moment(Moment::Flush);
  const Lines beats = take();
  ASSERT_EQ(beats.size(), 2U);
  EXPECT_TRUE(beats.back().ends_with(" heartbeat"));
}

}  // namespace
}  // namespace kvmprof::record
