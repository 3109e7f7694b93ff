#include "destinations/destination.h"

#include <sys/mman.h>
#include <unistd.h>

#include <gtest/gtest.h>

#include "recording_fakes.h"

namespace kvmprof::record {
namespace {

// Notes what a destination asks for.
class DestinationTest : public testing::Test, protected RecordingContents {
 protected:
  perfdata::Metadata completed_metadata() const override { return {.events = make_events(1)}; }
  void save_unreachable_files() override { asked_ += "unreachable "; }
  void save_in_background() override { asked_ += "background "; }
  void save_all_files() override { asked_ += "all "; }
  void forget_unused(RotationPreamble& /*preamble*/) override { asked_ += "forget "; }

  // What is asked for at a flush, and then at the end.
  std::string policy_of(int fd, const RecordSettings& settings) {
    OutputFile output(path_of_fd(fd));
    const auto destination = make_destination(settings, output, completed_metadata(), diagnostics_);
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

TEST_F(DestinationTest, ASeriesRefusesAPipe) {
  EXPECT_THROW(policy_of_pipe({.switching = SwitchSettings()}), Error);
}

}  // namespace
}  // namespace kvmprof::record
