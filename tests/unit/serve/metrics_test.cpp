#include <unistd.h>

#include <gtest/gtest.h>

#include "kvmprof/base/text.h"

#include "fake_tree.h"
#include "metrics/metric_labels.h"
#include "metrics/metrics_lane.h"

namespace kvmprof::serve {
namespace {

using SeriesValues = std::map<std::string, double>;

SeriesValues series_in(std::string_view text) {
  SeriesValues series;
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with('#')) continue;
    const size_t space = line.rfind(' ');
    const double value = std::stod(std::string(line.substr(space + 1)));
    EXPECT_TRUE(series.emplace(line.substr(0, space), value).second) << line << " is there twice";
  }
  return series;
}

TEST(Exposition, KeepsAFamilyTogetherAndEscapesLabels) {
  constexpr MetricFamily kBusy{"busy_seconds_total", "Time."};
  Exposition out;
  out.add_seconds(kBusy, SeriesLabels().with("vm", "a\"} 1\n\\").with("state", "é"), 1'000'000'005);
  out.add({"vms", "Count."}, {}, UINT64_MAX);
  out.add_seconds(kBusy, {}, 250'000'000);
  EXPECT_EQ(out.text(), R"(# HELP busy_seconds_total Time.
# TYPE busy_seconds_total counter
busy_seconds_total{vm="a\"} 1\n\\",state="é"} 1.000000005
busy_seconds_total 0.250000000
# HELP vms Count.
# TYPE vms gauge
vms 18446744073709551615
)");
}

// This process and its parent stand in for VMMs that run.
std::vector<std::string> labels_of_pair(const perfdata::VmDescription& first,
                                        const perfdata::VmDescription& second) {
  resolve::VmLives lives;
  VmRoster roster(1);
  for (const perfdata::VmDescription& description : {first, second}) {
    lives.apply(description, 1);
    roster.learn(lives.present(description.pid));
  }
  roster.take_roll(lives, 100);
  std::vector<std::string> labels;
  for (const auto& [id, vm] : roster.vms()) labels.push_back(labels_among_vms(vm).text());
  return labels;
}

TEST(MetricLabels, OnlyTheSecondOfOneNameHasItsPid) {
  EXPECT_EQ(
      labels_of_pair({.pid = getpid(), .name = "web", .uuid = "u"},
                     {.pid = getppid(), .name = "web", .uuid = "u"}),
      (std::vector<std::string>{R"({vm="web",uuid="u"})",
                                fmt::format(R"({{vm="web",uuid="u",pid="{}"}})", getppid())}));
}

TEST(MetricLabels, NamesThatLookTheSameStayApart) {
  const std::string stem = "\xff" + std::string(200, 'x');
  const std::vector<std::string> cut =
      labels_of_pair({.pid = getpid(), .name = stem + "1"}, {.pid = getppid(), .name = stem + "2"});
  EXPECT_EQ(cut[0], R"({vm="\\xff)" + std::string(124, 'x') + "\"}");
  EXPECT_NE(cut[0], cut[1]);
  const std::vector<std::string> numbered =
      labels_of_pair({.pid = getpid(), .uuid = "u"},
                     {.pid = getppid(), .name = std::to_string(getpid()), .uuid = "u"});
  EXPECT_NE(numbered[0], numbered[1]);
}

// VMMs that began a second after the boot, and are read two seconds later.
class VmSeries : public testing::Test {
 public:
  void write_task(const std::string& folder, int ran_ms, int guest_ms) const {
    tree.write("proc/" + folder + "/stat",
               fmt::format("1 (vmm) S 1 0 0 0 0 0 70 0 7 0 {} 0 0 0 20 0 2 0 100 "
                           "0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 {} 0\n",
                           ran_ms / 10, guest_ms / 10));
    tree.write("proc/" + folder + "/schedstat", fmt::format("{}000000 250000000 1\n", ran_ms));
  }

  void start_vm(int pid, std::string_view vcpu_thread = "CPU 0/KVM") const {
    write_task(std::to_string(pid), 1000, 500);
    write_task(fmt::format("{}/task/{}", pid, pid), 250, 0);
    write_task(fmt::format("{}/task/{}", pid, pid + 1), 750, vcpu_thread.empty() ? 0 : 500);
    const std::string folder = fmt::format("proc/{}/", pid);
    tree.write(fmt::format("{}task/{}/comm", folder, pid + 1), vcpu_thread);
    tree.write(folder + "status", fmt::format("Tgid:\t{}\nVmSize:\t1 kB\n", pid));
    tree.write(folder + "maps", "1000-2000 rw-s 00000000 00:0e 9 anon_inode:kvm-vcpu:0\n");
    tree.link(folder + "fd/10", "anon_inode:kvm-vcpu:0");
    tree.write("kvm/other", "");
  }

  SeriesValues scrape(const ScrapedVm& vm) {
    Exposition out;
    metrics.add(vm, 3'000'000'000, out);
    return series_in(out.text());
  }

  FakeTree tree;
  kvm::VmFolders folders{tree.root() + "/proc", tree.root() + "/kvm"};
  VmMetrics metrics{folders};
};

// Above the kernel's highest, so that no real process is asked for its descriptors.
constexpr int kFakeVmm = 5'000'000;
constexpr int kOtherFakeVmm = 5'000'010;

TEST_F(VmSeries, GivesTimesInSecondsAndTheExitsThatKvmCounts) {
  start_vm(kFakeVmm);
  tree.write("kvm/5000000-9/exits", "12\n");
  tree.write("kvm/5000000-9/io_exits", "5\n");
  tree.write("kvm/5000000-9/halt_poll_success_ns", "25000000\n");
  tree.write("kvm/5000000-9/halt_poll_fail_ns", "100000000\n");
  SeriesValues series = scrape({.pid = kFakeVmm});
  EXPECT_EQ(series.erase("kvmprof_vm_start_time_seconds"), 1U);
  EXPECT_EQ(series, (SeriesValues{{R"(kvmprof_vm_vcpu_seconds_total{state="guest"})", 0.5},
                                  {R"(kvmprof_vm_vcpu_seconds_total{state="host"})", 0.25},
                                  {R"(kvmprof_vm_vcpu_seconds_total{state="halted"})", 1},
                                  {R"(kvmprof_vm_vcpu_seconds_total{state="steal"})", 0.25},
                                  {R"(kvmprof_vm_exits_by_reason_total{reason="io"})", 5},
                                  {"kvmprof_vm_exits_total", 12},
                                  {"kvmprof_vm_halt_poll_seconds_total", 0.125},
                                  {"kvmprof_vm_kvm_stats_available", 1},
                                  {"kvmprof_vm_vcpu_threads", 1},
                                  {"kvmprof_vm_vmm_cpu_seconds_total", 0.25},
                                  {"kvmprof_vm_helper_cpu_seconds_total", 0},
                                  {"kvmprof_vm_minor_faults_total", 70},
                                  {"kvmprof_vm_major_faults_total", 7}}));
}

TEST_F(VmSeries, LeavesOutWhatCannotBeReadAndSaysSo) {
  start_vm(kFakeVmm, "");
  const SeriesValues series = scrape({.pid = kFakeVmm});
  EXPECT_EQ(series.at("kvmprof_vm_kvm_stats_available"), 0);
  EXPECT_EQ(series.at("kvmprof_vm_vcpu_threads"), 0);
  for (const auto& [name, value] : series) {
    for (const std::string_view part : {"exits", "vcpu_seconds", "poll", "hold"})
      EXPECT_EQ(name.find(part), std::string::npos) << name;
  }
}

TEST_F(VmSeries, NothingFallsWhenCountersAreClearedBetweenOtherVmsScrapes) {
  start_vm(kFakeVmm);
  start_vm(kOtherFakeVmm);
  tree.write("kvm/5000000-9/exits", "12\n");
  const SeriesValues before = scrape(
      {.pid = kFakeVmm, .probe = record::ProbeStatus{.pid = 7, .holds = 4, .held_time = 2000}});
  metrics.forget_all_but(std::array{kFakeVmm, kOtherFakeVmm});
  scrape({.pid = kOtherFakeVmm});
  tree.write("kvm/5000000-9/exits", "3\n");
  const SeriesValues after = scrape({.pid = kFakeVmm, .probe = record::ProbeStatus{.holds = 1}});
  EXPECT_EQ(after.at("kvmprof_vm_exits_total"), 15);
  EXPECT_EQ(after.at("kvmprof_vm_holds_total"), 5);
  EXPECT_EQ(after.at("kvmprof_vm_hold_seconds_total"), 2e-6);
  EXPECT_EQ(before.at("kvmprof_vm_probe_up"), 1);
  EXPECT_EQ(after.at("kvmprof_vm_probe_up"), 0);
  EXPECT_EQ(after.at("kvmprof_vm_start_time_seconds"), before.at("kvmprof_vm_start_time_seconds"));

  metrics.forget_all_but(std::array{kOtherFakeVmm});
  EXPECT_EQ(scrape({.pid = kFakeVmm}).at("kvmprof_vm_exits_total"), 3);
}

TEST_F(VmSeries, TheLaneFillsEachOrderThatIsStillWantedAndSkipsEndedVms) {
  start_vm(kFakeVmm);
  MetricsLane lane(folders);
  const MetricsOrder order{.vms = {{kFakeVmm, SeriesLabels().with("vm", "web"), {}},
                                   {kOtherFakeVmm, SeriesLabels().with("vm", "ended"), {}}},
                           .running = {kFakeVmm, kOtherFakeVmm}};
  for (int i = 0; i < 100; ++i) lane.add(order);
  const MetricsLane::Receipt receipt = lane.add(order);
  while (!receipt()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(series_in(*receipt()).at(R"(kvmprof_vm_vcpu_threads{vm="web"})"), 1);
  EXPECT_EQ(receipt()->find("ended"), std::string::npos);
}

TEST(OwnMetrics, KeepsTheTimeOfProcessesThatEnded) {
  OwnMetrics metrics;
  const auto scrape = [&](const OwnFigures& figures) {
    Exposition out;
    metrics.add(figures, out);
    return series_in(out.text());
  };
  const SeriesValues before = scrape(
      {.recorder = {.probes_cpu_time = 2'000'000'000, .probes = {{1, {.pid = getpid()}}, {2, {}}}},
       .front_pid = getpid()});
  const SeriesValues after = scrape({.front_pid = kFakeVmm});
  const std::string of_http = R"(kvmprof_cpu_seconds_total{process="http"})";
  EXPECT_GT(before.at(of_http), 0);
  EXPECT_EQ(after.at(of_http), before.at(of_http));
  EXPECT_EQ(after.at(R"(kvmprof_cpu_seconds_total{process="probes"})"), 2);
  EXPECT_EQ(before.at("kvmprof_probes"), 1);
  EXPECT_GT(before.at(R"(kvmprof_resident_memory_bytes{process="probes"})"), 0);
  EXPECT_FALSE(after.contains(R"(kvmprof_resident_memory_bytes{process="http"})"));
}

}  // namespace
}  // namespace kvmprof::serve
