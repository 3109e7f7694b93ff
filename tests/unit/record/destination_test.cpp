#include "destinations/destination.h"

#include <sys/mman.h>
#include <unistd.h>

#include <gtest/gtest.h>

#include "kvmprof/perfdata/read/reader.h"

#include "fake_tree.h"
#include "recording_fakes.h"

namespace kvmprof::record {
namespace {

// Notes what a destination asks for.
class DestinationTest : public testing::Test, protected RecordingContents {
 protected:
  perfdata::Metadata completed_metadata() const override { return {.events = make_events(1)}; }
  void save_unreachable_files() override { asked_ += "unreachable "; }
  void save_in_background() override { asked_ += "background "; }
  bool save_large_files_in_background() override { return is_copying_; }
  void save_all_files() override { asked_ += "all "; }
  void forget_unused(RotationPreamble& /*preamble*/) override { asked_ += "forget "; }

  // What is asked for at a flush, and then at the end.
  std::string policy_of(int fd, const RecordSettings& settings) {
    OutputFile output(path_of_fd(fd));
    const auto destination =
        make_destination(settings, output, completed_metadata(), {}, diagnostics_);
    destination->flush(*this);
    asked_ += "| ";
    destination->finish(*this);
    return asked_ + (destination->wants_empty_rounds() ? "| empty rounds" : "|");
  }
  std::string policy_of_pipe(const RecordSettings& settings) {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    const UniqueFd reading(ends[0]);
    return policy_of(UniqueFd(ends[1]).get(), settings);
  }

  Diagnostics diagnostics_;
  std::string asked_;
  bool is_copying_ = false;
};

TEST_F(DestinationTest, AFileSavesAgainstAKillAndAtItsEnd) {
  EXPECT_EQ(policy_of(UniqueFd(memfd_create("recording", 0)).get(), {}), "background | all |");
}

TEST_F(DestinationTest, APipeSavesWhatItsReaderCannotReachFirst) {
  EXPECT_EQ(policy_of_pipe({}), "unreachable background | unreachable all |");
}

TEST_F(DestinationTest, ALiveReaderGetsNothingSavedForLater) {
  EXPECT_EQ(policy_of_pipe({.live = true}), "unreachable | unreachable | empty rounds");
}

TEST_F(DestinationTest, AFileHoldsAllThatWasFlushedWhileItsSwitchWaits) {
  using Times = std::vector<uint64_t>;
  const FakeTree tree;
  const std::string path = tree.root() + "/perf.data";
  const auto times_in = [&](const std::string& file) {
    Times times;
    const auto source = perfdata::open_recording(file, diagnostics_);
    for (perfdata::RecordBatch batch; source->read(batch);) {
      for (const perfdata::Record& record : batch.records) {
        if (record.type == perfdata::RecordType::Sample) times.push_back(record.time);
      }
    }
    return times;
  };
  OutputFile output(path);
  const auto series = make_destination({.switching = SwitchSettings(), .compression_level = 1},
                                       output, completed_metadata(), {}, diagnostics_);
  output.commit();
  series->finish_init();
  const std::vector<perfdata::Event> events = make_events(1);
  RecordSink sink(*series, events, false);
  const auto sample = [&](uint64_t time) {
    perfdata::Sample taken = sample_at(time);
    taken.id = events[0].ids[0];
    sink.write(taken, events[0].attr);
  };

  sample(20);
  series->ask_for_switch();
  sink.finish_round();
  sample(30);
  sample(10);
  series->flush(*this);
  EXPECT_EQ(times_in(path), (Times{10, 20, 30}));
  sink.finish_round();
  is_copying_ = true;
  series->switch_if_due(*this);
  sample(40);
  series->flush(*this);
  EXPECT_EQ(times_in(path), (Times{10, 20, 30, 40}));

  is_copying_ = false;
  series->switch_if_due(*this);
  EXPECT_EQ(times_in(path), (Times{30, 40}));
  EXPECT_EQ(times_in(tree.root() + "/" + list_directory(tree.root()).back()), (Times{10, 20}));
}

TEST_F(DestinationTest, ASeriesRefusesAPipe) {
  EXPECT_THROW(policy_of_pipe({.switching = SwitchSettings()}), Error);
}

}  // namespace
}  // namespace kvmprof::record
