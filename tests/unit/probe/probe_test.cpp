#include "kvmprof/probe/client/probe.h"

#include <sys/socket.h>

#include <gtest/gtest.h>

namespace kvmprof::probe {
namespace {

using std::chrono::microseconds;

TEST(GuestStacks, TakeOnlyEventsThatSeeAGuest) {
  const perfdata::Attr cycles{.type = PERF_TYPE_HARDWARE, .period_or_frequency = 99};
  const perfdata::Attr clock{.type = PERF_TYPE_SOFTWARE, .period_or_frequency = 99};
  EXPECT_EQ(unfit_for_guest_stacks(cycles), "");
  EXPECT_EQ(unfit_for_guest_stacks(clock), "");
  std::array unfit{cycles, cycles, clock};
  unfit[0].set_precision(1);
  unfit[1].config = PERF_COUNT_HW_INSTRUCTIONS;
  unfit[2].set(perfdata::AttrFlag::ExcludeKernel);
  for (const perfdata::Attr& attr : unfit) EXPECT_NE(unfit_for_guest_stacks(attr), "");
}

TEST(SharedMemslots, ArriveAsPublished) {
  const auto shared = std::make_unique<SharedMemslots>();
  EXPECT_EQ(shared->read(), std::nullopt);
  const kvm::KvmMemslots memslots{{{{GuestPhysical(1), GuestPhysical(2)}, VmmAddress(3)}}, true};
  shared->publish(memslots);
  EXPECT_EQ(shared->read(), memslots);
}

TEST(ProbeSettings, ArriveWholeOrNotAtAll) {
  ProbeSettings sent{.vmm = 7,
                     .label = "web1",
                     .clock = CLOCK_BOOTTIME,
                     .unwind = guest::GuestUnwind::Scan,
                     .just_started = true,
                     .sampling = ProbeSampling{.id = 9, .max_frames = 33}};
  std::ranges::fill(mutable_bytes_of(sent.sampling->attr), std::byte{0x5a});
  ByteBuffer bytes = encode_probe_settings(sent);
  const ProbeSettings got = decode_probe_settings(bytes).value();
  EXPECT_EQ(std::tie(got.vmm, got.label, got.clock, got.unwind, got.just_started),
            std::tuple(7, "web1", CLOCK_BOOTTIME, guest::GuestUnwind::Scan, true));
  EXPECT_EQ(std::tie(got.sampling->id, got.sampling->max_frames), std::tuple(9, 33));
  EXPECT_EQ(as_text(bytes_of(got.sampling->attr)), std::string(128, 0x5a));

  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(decode_probe_settings(Bytes(bytes).first(size))) << size;
  }
  bytes.emplace_back();
  EXPECT_FALSE(decode_probe_settings(bytes));
  EXPECT_FALSE(decode_probe_settings(encode_probe_settings({})).value().sampling);
}

class ProbeChannel : public testing::Test {
 public:
  static std::array<UniqueFd, 2> socket_pair() {
    std::array<int, 2> fds{-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM, 0, fds.data());
    return {UniqueFd(fds[0]), UniqueFd(fds[1])};
  }

  std::vector<std::string> receive_all() {
    std::vector<std::string> arrived;
    for (bool is_flushed = false; !is_flushed;) {
      is_flushed = outbox.flush();
      inbox.receive(ends[1].get(),
                    [&](ProbeMessage, Bytes bytes) { arrived.emplace_back(as_text(bytes)); });
    }
    return arrived;
  }

  std::array<UniqueFd, 2> ends = socket_pair();
  ProbeOutbox outbox{ends[0].get()};
  ProbeInbox inbox;
};

TEST_F(ProbeChannel, DeliversMessagesOfAnySizeInOrder) {
  const std::vector<std::string> sent = {"first", std::string(3'000'000, 'x'), "", "last"};
  for (const std::string& message : sent) outbox.send(ProbeMessage::Report, as_bytes(message));
  EXPECT_TRUE(receive_all() == sent);
}

TEST_F(ProbeChannel, RefusesSamplesUntilTheRecorderReads) {
  const ByteBuffer sample(1000);
  size_t taken = 0;
  while (outbox.offer_sample(sample)) ASSERT_LT(++taken, 100'000);
  EXPECT_FALSE(outbox.has_room_for_samples());
  EXPECT_EQ(receive_all().size(), taken);
  EXPECT_TRUE(outbox.has_room_for_samples());
}

TEST(HoldTimes, GivesMedianAndLongest) {
  HoldTimes holds;
  for (int length = 1; length <= 999; ++length) holds.add(microseconds(length));
  EXPECT_EQ(holds.count(), 999);
  EXPECT_NEAR(static_cast<double>(holds.median().count()), 500'000, 500'000 / 16.0);
  EXPECT_EQ(holds.longest(), microseconds(999));
}

}  // namespace
}  // namespace kvmprof::probe
