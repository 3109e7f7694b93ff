#include "kvmprof/events/open/event_plan.h"

#include <linux/perf_event.h>

#include <gtest/gtest.h>

#include "kvmprof/events/syntax/sample_contents.h"

namespace kvmprof::events {
namespace {

EventPlan plan_for_threads(const SamplingSettings& sampling, const TargetSettings& chosen = {}) {
  Diagnostics diagnostics;
  return plan_events(sampling, chosen, {.kind = Targets::Kind::RunningThreads}, diagnostics);
}

TEST(EventRoles, FollowTheNameWhereverItStands) {
  const EventPlan plan =
      plan_for_threads({.events = {"cs", "faults", "cpu-clock"},
                        .roles = {{"cs", EventRole::Wakeup}, {"cpu-clock", EventRole::VcpuEntry}}});
  EXPECT_EQ(plan.event_with(EventRole::Wakeup), 0U);
  EXPECT_EQ(plan.event_with(EventRole::VcpuEntry), 2U);
  EXPECT_TRUE(plan.events[0].whole_cpus);
  EXPECT_FALSE(plan.events[2].whole_cpus);
}

TEST(EventRoles, OneEventHoldsVcpusAndOnlyForGuestStacksOrTasks) {
  const TargetSettings vm{.vms = {VmSelector("web1")}};
  SamplingSettings sampling{.events = {"cpu-clock", "task-clock"}};
  EXPECT_FALSE(plan_for_threads(sampling, vm).event_with(EventRole::HoldsVcpus));
  sampling.call_graph.mode = CallGraphMode::FramePointers;
  EXPECT_FALSE(plan_for_threads(sampling).event_with(EventRole::HoldsVcpus));
  EXPECT_EQ(plan_for_threads(sampling, vm).event_with(EventRole::HoldsVcpus), 0U);
  EXPECT_EQ(plan_for_threads(sampling, vm).events[1].role, EventRole::Plain);
  sampling.guests = false;
  EXPECT_FALSE(plan_for_threads(sampling, vm).event_with(EventRole::HoldsVcpus));
  sampling.guest_tasks = true;
  EXPECT_EQ(plan_for_threads(sampling, vm).event_with(EventRole::HoldsVcpus), 0U);
}

TEST(OffCpuEvents, HaveStacksAndHoldNoVcpu) {
  const SamplingSettings sampling{
      .events = {"cpu-clock"}, .host_off_cpu = true, .guest_off_cpu = true, .with_raw_data = true};
  EXPECT_FALSE(plan_for_threads(sampling).event_with(EventRole::GuestOffCpu));
  const EventPlan plan = plan_for_threads(sampling, {.vms = {VmSelector("web1")}});
  EXPECT_FALSE(plan.event_with(EventRole::HoldsVcpus));
  EXPECT_EQ(plan.event_with(EventRole::HostOffCpu), 1U);
  ASSERT_EQ(plan.event_with(EventRole::GuestOffCpu), 2U);
  EXPECT_FALSE(plan.events[0].attr.samples(PERF_SAMPLE_CALLCHAIN));
  EXPECT_TRUE(plan.events[0].attr.samples(PERF_SAMPLE_IDENTIFIER));
  EXPECT_TRUE(plan.events[2].attr.samples(PERF_SAMPLE_CALLCHAIN));
  EXPECT_FALSE(plan.events[2].attr.samples(PERF_SAMPLE_RAW | PERF_SAMPLE_STACK_USER));
}

TEST(OffCpuEvents, TakeTheKindOfStackFromAnEventsTerms) {
  const EventPlan plan =
      plan_for_threads({.events = {"cpu-clock/call-graph=dwarf/", "cs"}, .guest_off_cpu = true},
                       {.vms = {VmSelector("web1")}});
  EXPECT_EQ(plan.event_with(EventRole::HoldsVcpus), 0U);
  EXPECT_FALSE(plan.events[1].attr.samples(PERF_SAMPLE_CALLCHAIN));
  EXPECT_TRUE(plan.events.at(2).attr.samples(PERF_SAMPLE_STACK_USER));
}

// The bits are those that `perf record -vv` shows for the same options.
TEST(Branches, ComeFromTheOptionUnlessATermSaysOtherwise) {
  const EventPlan plan =
      plan_for_threads({.events = {"cycles", "cs/branch_type='any_call,u'/,faults/branch_type=no/"},
                        .shape = {.branches = parse_branch_filter("ANY,save_type,priv,k")}});
  EXPECT_EQ(plan.events.front().attr.branch_sample_type, 0x5000aU);
  const auto last = plan.events.rbegin();
  EXPECT_EQ(last[1].attr.branch_sample_type, 0x11U);
  EXPECT_TRUE(last[1].attr.samples(PERF_SAMPLE_BRANCH_STACK));
  EXPECT_FALSE(last[0].attr.samples(PERF_SAMPLE_BRANCH_STACK));
}

TEST(Branches, GiveStacksToCountersButNotToWaits) {
  const EventPlan plan = plan_for_threads(
      {.events = {"cycles"}, .call_graph = parse_call_graph("lbr"), .host_off_cpu = true});
  EXPECT_EQ(plan.events.front().attr.branch_sample_type, 0x2c801U);
  EXPECT_TRUE(plan.events.front().attr.samples(PERF_SAMPLE_CALLCHAIN));
  EXPECT_TRUE(plan.events.back().attr.samples(PERF_SAMPLE_CALLCHAIN));
  EXPECT_FALSE(plan.events.back().attr.samples(PERF_SAMPLE_BRANCH_STACK));
}

}  // namespace
}  // namespace kvmprof::events
