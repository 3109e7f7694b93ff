// This program is its own probe, and the VMM that the probe watches. It has no guest.
#include "kvmprof/probe_child/probe_main.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include <gtest/gtest.h>

#include "kvmprof/base/os/process_status.h"
#include "kvmprof/probe/client/probe.h"
#include "kvmprof/probe/probe_counters.h"

namespace kvmprof::probe::child {
namespace {

class StartedProbe : public testing::Test {
 public:
  void start() {
    probe.emplace(ProbeSettings{.vmm = getpid(), .label = "web1"}, std::nullopt, diagnostics);
  }

  bool awaits_report() {
    // Under a sanitizer, the search for a guest has this program's vast shadow memory to go
    // through.
    constexpr int kPatienceMs = 300'000;
    const int before = reports;
    pollfd watched{.fd = probe->fd(), .events = POLLIN};
    while (reports == before && !probe->has_ended() && poll(&watched, 1, kPatienceMs) == 1) {
      probe->receive(receiver);
    }
    return reports > before;
  }

  static int only_child() {
    for (const int pid : list_numbered_entries("/proc")) {
      if (ProcessStatus(pid).number("PPid") == getpid()) return pid;
    }
    fail("there is no child");
  }

  std::vector<std::string> subjects;
  Diagnostics diagnostics{[this](const Diagnostic& told) { subjects.push_back(told.subject); }};
  int reports = 0;
  Probe::Receiver receiver{.report = [this](const WatchReport&) { ++reports; },
                           .note = [this](const Diagnostic& note) { diagnostics.take(note); }};
  std::optional<Probe> probe;
};

TEST_F(StartedProbe, IsIsolatedFromTheRecorder) {
  const UniqueFd inherited(open("/dev/zero", O_RDONLY));
  start();
  ASSERT_TRUE(awaits_report());
  const int pid = only_child();
  const std::string folder = fmt::format("/proc/{}/", pid);
  EXPECT_EQ(read_line(folder + "comm"), "vcpu-probe");
  EXPECT_EQ(getsid(pid), pid);
  EXPECT_EQ(ProcessStatus(pid).number("Seccomp"), 2U);
  EXPECT_TRUE(ProcessStatus(pid).lists("SigBlk", SIGTERM));
  EXPECT_EQ(read_link(folder + "fd/1"), "/dev/null");
  EXPECT_NE(read_link(fmt::format("{}fd/{}", folder, inherited.get())), "/dev/zero");
}

TEST_F(StartedProbe, OutlivesTheThreadThatStartedIt) {
  std::thread([this] { start(); }).join();
  EXPECT_TRUE(awaits_report());
  probe->stop(receiver);
  EXPECT_EQ(diagnostics.times(kProbeDied.name), 0);
}

TEST_F(StartedProbe, TellsOfItsOwnDeath) {
  start();
  kill(only_child(), SIGKILL);
  probe->stop(receiver);
  EXPECT_EQ(diagnostics.times(kProbeDied.name), 1);
}

}  // namespace
}  // namespace kvmprof::probe::child

int main(int argc, char** argv) {
  kvmprof::probe::child::run_if_started_as_probe(std::vector<std::string>(argv, argv + argc));
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
