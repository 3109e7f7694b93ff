#include "destinations/window_keeper.h"

#include <sys/mman.h>

#include <gtest/gtest.h>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/perfdata/read/reader.h"

#include "recording_fakes.h"

namespace kvmprof::record {
namespace {

class WindowKeeperTest : public SinkInMemory, public RecordingContents {
 public:
  perfdata::Metadata completed_metadata() const override { return {.events = events}; }
  void save_unreachable_files() override {}
  void save_in_background() override {}
  bool save_large_files_in_background() override { return false; }
  void save_all_files() override {}
  void forget_unused(RotationPreamble& /*preamble*/) override {}

 protected:
  void SetUp() override {
    events[0].name = "sampled";
    events[1].name = "aside";
    RecordSettings settings;
    settings.sampling.events_aside = {"aside"};
    settings.window = window_;
    keeper_ = std::make_unique<WindowKeeper>(settings, completed_metadata(),
                                             [this](const perfdata::Metadata& piped) {
                                               piped_events_ = piped.events;
                                               auto pipe = std::make_unique<MemoryDestination>();
                                               pipe_ = pipe.get();
                                               return pipe;
                                             });
    keeper_->finish_init();
  }

  // Returns its line, as describe_records() has it.
  std::string sample_of(size_t event) {
    perfdata::Sample taken = sample_at(clock_time(CLOCK_MONOTONIC));
    taken.id = events[event].ids[0];
    sink.write(taken, events[event].attr);
    return fmt::format("{} SAMPLE", taken.time);
  }
  void end_round() {
    sink.finish_round();
    keeper_->write(std::exchange(destination.written, {}));
    keeper_->switch_if_due(*this);
  }
  std::optional<std::future<WrittenWindow>> order() const {
    return window_.orders->write_last(window_.span, UniqueFd(memfd_create("window", 0)));
  }
  Lines samples_among(Bytes records) const {
    Lines lines = describe_records(records, events);
    std::erase_if(lines, [](const std::string& line) { return !line.ends_with("SAMPLE"); });
    return lines;
  }
  Lines samples_in(const WrittenWindow& window) const {
    Diagnostics diagnostics;
    const auto source = perfdata::open_recording(path_of_fd(window.file.get()), diagnostics);
    ByteBuffer records;
    for (perfdata::RecordBatch batch; source->read(batch);) {
      for (const perfdata::Record& record : batch.records) {
        if (record.type == perfdata::RecordType::Sample) perfdata::encode_record(record, records);
      }
    }
    return samples_among(records);
  }

  WindowSettings window_{.span = std::chrono::hours(1), .bytes = 1 << 20};
  std::vector<perfdata::Event> piped_events_;
  MemoryDestination* pipe_ = nullptr;
  std::unique_ptr<WindowKeeper> keeper_;
};

TEST_F(WindowKeeperTest, AnEventAsideIsInTheFileAndNotInThePipe) {
  const Lines both{sample_of(0), sample_of(1)};
  std::future<WrittenWindow> outcome = order().value_or(std::future<WrittenWindow>());
  ASSERT_TRUE(keeper_->wants_switch());
  keeper_->ask_for_switch();
  end_round();
  end_round();
  ASSERT_EQ(outcome.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  EXPECT_EQ(samples_in(outcome.get()), both);
  ASSERT_EQ(piped_events_.size(), 1U);
  EXPECT_EQ(piped_events_[0].name, "sampled");
  EXPECT_EQ(samples_among(pipe_->written), Lines{both[0]});
}

TEST_F(WindowKeeperTest, OrdersAreFilledOneAtATimeAndOnlyAFewMayWait) {
  for (size_t i = 0; i < WindowOrders::kMostWaiting; ++i) EXPECT_TRUE(order());
  EXPECT_FALSE(order());
  EXPECT_TRUE(keeper_->wants_switch());
  EXPECT_FALSE(keeper_->wants_switch());
  EXPECT_TRUE(order());
  EXPECT_FALSE(order());
}

}  // namespace
}  // namespace kvmprof::record
