#include "kvmprof/events/open/control_channel.h"

#include <unistd.h>

#include <array>

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"
#include "kvmprof/events/events_counters.h"

namespace kvmprof::events {
namespace {

class Control : public testing::Test {
 public:
  static std::array<UniqueFd, 2> make_pipe() {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    return {UniqueFd(ends[0]), UniqueFd(ends[1])};
  }
  std::vector<ControlCommand> after(std::string_view text) {
    EXPECT_TRUE(write_fully(commands[1].get(), as_bytes(text)));
    return channel.receive();
  }

  std::array<UniqueFd, 2> commands = make_pipe();
  std::array<UniqueFd, 2> acks = make_pipe();
  Diagnostics diagnostics;
  ControlChannel channel{{commands[0].get(), acks[1].get()}, diagnostics};
};

TEST_F(Control, JoinsACommandThatComesInPieces) {
  EXPECT_TRUE(after("dis").empty());
  EXPECT_EQ(after("able cycles\n").at(0).confirmation(), "Event cycles disabled");
}

TEST_F(Control, LosesNoCommandOfAFlood) {
  std::string flood;
  for (int i = 0; i < 1000; ++i) flood += "enable cpu-clock\n";
  size_t whole = 0;
  for (auto some = after(flood); !some.empty(); some = channel.receive())
    whole += static_cast<size_t>(std::ranges::count(some, "cpu-clock", &ControlCommand::argument));
  EXPECT_EQ(whole, 1000U);
}

TEST_F(Control, IsNotWaitedForOnceTheWriterHasLeft) {
  commands[1] = {};
  EXPECT_TRUE(channel.receive().empty());
  EXPECT_EQ(channel.fd(), -1);
}

TEST_F(Control, DropsAcksThatNobodyReads) {
  for (int i = 0; i < 300'000 && diagnostics.times(kAckNotSent.name) == 0; ++i)
    channel.acknowledge();
  EXPECT_EQ(diagnostics.times(kAckNotSent.name), 1U);
}

TEST_F(Control, RefusesWrongEnds) {
  for (const char* text : {"", "ctl", "fifo:", "fifo:,ack", "fd:x", "fd:-1", "fd:3,4,5"})
    EXPECT_THROW(parse_control_ends(text), UsageError) << text;
  EXPECT_THROW(ControlChannel({commands[1].get()}, diagnostics), Error);
  EXPECT_THROW(ControlChannel({commands[0].get(), acks[0].get()}, diagnostics), Error);
}

}  // namespace
}  // namespace kvmprof::events
