#include "collect/collector.h"

#include <gtest/gtest.h>

#include "recording_fakes.h"

namespace kvmprof::record {
namespace {

struct FakeSource : SampleSource {
  void list_descriptors(const std::function<void(int)>& /*visit*/) const override {}
  void drain(events::DrainedRecords& batch) override { batch = std::exchange(next, {}); }
  bool admits(size_t /*event*/, const perfdata::Sample& sample, bool is_own) override {
    return is_own || sample.pid != covered_pid;
  }
  uint64_t settled_until() const override { return settled; }
  events::LostCounts lost() const override { return counts; }
  bool has_overflowed() const override { return overflowed; }

  events::DrainedRecords next;
  int32_t covered_pid = -1;
  uint64_t settled = UINT64_MAX;
  events::LostCounts counts;
  bool overflowed = true;
};

struct FakeObserver : RecordObserver {
  void on_map(const perfdata::MmapRecord& map, uint64_t /*time*/) override {
    seen.emplace_back(map.path);
  }
  void on_process(const ProcessChange& change) override {
    seen.push_back(fmt::format("process {} {}", change.pid, static_cast<int>(change.kind)));
  }
  bool on_sample(size_t event, const perfdata::Sample& sample) override {
    seen.push_back(fmt::format("event {} at {}", event, sample.time));
    return sample.time != refused_time;
  }
  void on_overflow(int cpu, uint64_t since, uint64_t until) override {
    seen.push_back(fmt::format("cpu {} from {} to {}", cpu, since, until));
  }

  Lines seen;
  uint64_t refused_time = 0;
};

class CollectorTest : public SinkInMemory {
 protected:
  CollectorTest() {
    collector_.add(rings_);
    collector_.add(probes_);
    collector_.add(first_);
    collector_.add(second_);
  }

  void add_sample(FakeSource& source, uint64_t time, int32_t pid = 7, size_t event = 0) {
    perfdata::Sample sample = sample_at(time, pid);
    sample.id = events[event].ids.front();
    perfdata::encode_sample(sample, events[event].attr, source.next.samples);
  }
  void add_sideband(const decltype(perfdata::Sideband::what)& what, uint64_t time) {
    encode_synthesized(what, time, events[0], rings_.next.sideband);
  }
  Lines collect() {
    collector_.collect();
    return take();
  }

  FakeSource rings_;
  FakeSource probes_;
  FakeObserver first_;
  FakeObserver second_;
  Collector collector_{events, sink};
};

TEST_F(CollectorTest, ProcessRecordsComeSortedAndAheadOfAllSamples) {
  add_sample(probes_, 40);
  add_sample(rings_, 30, 7, 1);
  add_sideband(map_of(7, "/app"), 20);
  add_sideband(fork_of(7), 10);
  add_sideband(perfdata::TaskRecord{.pid = 7, .tid = 8}, 11);
  add_sideband(perfdata::CommRecord{.pid = 7, .tid = 7, .exec = true, .name = "app"}, 15);
  EXPECT_EQ(collect(),
            (Lines{"10 FORK", "11 FORK", "15 COMM", "20 map 7 /app", "30 SAMPLE", "40 SAMPLE"}));
  EXPECT_EQ(second_.seen,
            (Lines{"process 7 0", "process 7 1", "/app", "event 1 at 30", "event 0 at 40"}));
  EXPECT_EQ(collector_.counts().host_samples, 2U);
}

TEST_F(CollectorTest, SourcesAndObserversLeaveSamplesOut) {
  probes_.covered_pid = 9;
  first_.refused_time = 2;
  add_sample(rings_, 1, 9);
  add_sample(rings_, 2);
  add_sample(probes_, 3, 9);
  EXPECT_EQ(collect(), Lines{"3 SAMPLE"});
  EXPECT_EQ(first_.seen, (Lines{"event 0 at 2", "event 0 at 3"}));
  EXPECT_EQ(second_.seen, Lines{"event 0 at 3"});
}

TEST_F(CollectorTest, AnOverflowBeginsAtTheLastRecordOfItsRing) {
  add_sample(rings_, 5);
  rings_.next.overflows = {{.cpu = 3, .position = rings_.next.samples.size(), .until = 90}};
  add_sample(rings_, 8);
  collect();
  EXPECT_EQ(first_.seen, (Lines{"event 0 at 5", "cpu 3 from 5 to 90", "event 0 at 8"}));
}

TEST_F(CollectorTest, ARoundWaitsForRecordsAndForEverySource) {
  collector_.try_end_round(false);
  EXPECT_EQ(take(), Lines{});
  collector_.try_end_round(true);
  EXPECT_EQ(take(), Lines{"0 FINISHED_ROUND"});
  add_sample(rings_, 5);
  collect();
  probes_.settled = 1;
  collector_.try_end_round(true);
  EXPECT_EQ(take(), Lines{});
  probes_.settled = UINT64_MAX;
  collector_.try_end_round(false);
  EXPECT_EQ(take(), Lines{"0 FINISHED_ROUND"});
}

TEST_F(CollectorTest, EachLostSampleIsChargedOnceToItsEvent) {
  rings_.counts.samples = {3, 7};
  encode_synthesized(perfdata::LostRecord{.id = 100, .count = 10}, 50, events[0],
                     rings_.next.samples);
  EXPECT_EQ(collect(), (Lines{"50 LOST 10 of event 0", "50 LOST_SAMPLES 7 of event 1",
                              "50 LOST_SAMPLES 3 of event 0"}));
  rings_.counts = {.samples = {3, 9}, .sideband = 4};
  probes_.counts.samples = {5};
  collector_.write_untold_losses();
  EXPECT_EQ(take(), (Lines{"50 LOST_SAMPLES 2 of event 1", "50 LOST_SAMPLES 5 of event 0",
                           "50 LOST 11 of event 0"}));
  EXPECT_EQ(collector_.counts().lost_samples, 17U);
}

TEST_F(CollectorTest, WithoutAnOverflowLossesAreOnlyMisses) {
  rings_.counts.samples = {6, 0};
  rings_.overflowed = false;
  collector_.write_untold_losses();
  EXPECT_EQ(take(), Lines{});
  EXPECT_EQ(collector_.counts().missed, 6U);
}

}  // namespace
}  // namespace kvmprof::record
