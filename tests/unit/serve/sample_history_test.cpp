#include "history/sample_history.h"

#include <gtest/gtest.h>

#include "kvmprof/serve/serve_counters.h"

#include "fake_samples.h"
#include "history/history_replay.h"

namespace kvmprof::serve {
namespace {

using Tally = std::map<std::string, uint64_t>;

constexpr uint64_t kAmple = uint64_t{1} << 30;
constexpr Range<uint64_t> kAllTimes{0, UINT64_MAX};

class History : public testing::Test {
 public:
  // In an epoch of its own.
  void add_slice(const std::function<void(FakeSamples&)>& fill) {
    FakeSamples& samples = epochs.emplace_back(std::vector<std::string>{"cpu-clock", "faults"});
    fill(samples);
    if (!history) history.emplace(max_bytes, lasting.epoch(), 0);
    history->start_slice(samples.epoch());
    resolve::SampleVisitor sink([&](const resolve::ResolvedSample& sample) {
      if (sample.task.owner) roster.learn(*sample.task.owner);
      history->add(sample);
    });
    samples.run(sink);
    while (history->name_some_before(UINT64_MAX)) continue;
  }

  std::unique_ptr<HistoryReplay> copy(const std::optional<std::string>& vm,
                                      Range<uint64_t> times = kAllTimes,
                                      std::optional<size_t> event = {}, uint64_t bytes = kAmple) {
    auto replay = std::make_unique<HistoryReplay>(
        epochs.front().metadata, resolve::NamingSettings(),
        history->find(roster.owners_called(vm), times), roster, event, bytes);
    while (replay->copy_some()) continue;
    return replay;
  }

  // Periods by "VM;command;outermost;...;innermost".
  static Tally tally(const std::unique_ptr<HistoryReplay>& replay) {
    Tally periods;
    uint64_t last_time = 0;
    resolve::SymbolStore& store = replay->store();
    resolve::SampleVisitor sink([&](const resolve::ResolvedSample& sample) {
      EXPECT_LE(std::exchange(last_time, sample.fields.time), sample.fields.time);
      std::string stack;
      store.stacks().for_each_frame(sample.stack, [&](resolve::FrameId frame) {
        const resolve::FunctionId function = store.symbolizer().site(frame).function;
        stack = fmt::format(";{}{}", store.symbolizer().name(function), stack);
      });
      periods[fmt::format("{};{}{}", resolve::machine_label(sample.task.owner),
                          sample.task.comm ? *sample.task.comm : "", stack)] += sample.period;
    });
    replay->run(sink);
    return periods;
  }

  uint64_t max_bytes = kAmple;
  FakeSamples lasting;
  std::deque<FakeSamples> epochs;
  std::optional<SampleHistory> history;
  VmRoster roster{4};
};

TEST_F(History, ReplaysOneMachineOneEventAndOneSpanAcrossSlices) {
  add_slice([](FakeSamples& samples) {
    samples.add({.stack = {"read", "main"}, .vm = "web", .time = 10})
        .add({.stack = {"main"}, .time = 20})
        .add({.stack = {"main"}, .vm = "db", .time = 30, .event = 1});
  });
  add_slice([](FakeSamples& samples) {
    samples.add({.stack = {"write", "main"}, .vm = "web", .time = 40})
        .add({.stack = {"read", "main"}, .vm = "web", .time = 50});
  });
  EXPECT_EQ(tally(copy("web")), (Tally{{"web;app;main;read", 2}, {"web;app;main;write", 1}}));
  EXPECT_EQ(tally(copy("[host]")), (Tally{{"[host];app;main", 1}}));
  EXPECT_EQ(tally(copy("all", kAllTimes, 1)), (Tally{{"db;app;main", 1}}));
  EXPECT_EQ(tally(copy({}, {20, 50})),
            (Tally{{"[host];app;main", 1}, {"db;app;main", 1}, {"web;app;main;write", 1}}));
  EXPECT_EQ(copy("web")->store().stacks().frames.size(), 3U);
}

TEST_F(History, LetsGoOfAnEpochOnceItsSamplesHaveNames) {
  add_slice([](FakeSamples& samples) { samples.add({}); });
  EXPECT_GT(epochs.front().epoch().use_count(), 1);
  add_slice([](FakeSamples&) {});
  EXPECT_EQ(epochs.front().epoch().use_count(), 1);
  EXPECT_EQ(tally(copy({})), (Tally{{"[host];app;main", 1}}));
}

TEST_F(History, CountsALateSampleInTheNextSpan) {
  add_slice([](FakeSamples&) {});
  history->expect_none_before(100);
  add_slice([](FakeSamples& samples) { samples.add({.time = 90}); });
  EXPECT_EQ(tally(copy({}, {0, 100})), Tally());
  EXPECT_EQ(tally(copy({}, {100, 200})), (Tally{{"[host];app;main", 1}}));
}

TEST_F(History, ForgetsWhatIsOldSilentlyAndWhatIsTooMuchWithAWord) {
  max_bytes = 240 << 10;  // for three of these slices
  for (uint64_t time = 100; time <= 2000; time += 100) {
    add_slice([&](FakeSamples& samples) { samples.add({.time = time}, 1000); });
    history->forget_before(time <= 500 ? time - 50 : 0);
    EXPECT_LE(history->bytes(), max_bytes);
    if (time == 500) {
      EXPECT_EQ(history->start(), 401U);
      EXPECT_EQ(lasting.diagnostics.times(kHistoryCutShort.name), 0U);
    }
  }
  EXPECT_GT(lasting.diagnostics.times(kHistoryCutShort.name), 0U);
  EXPECT_EQ(history->start(), 1701U);
  EXPECT_EQ(tally(copy({})), (Tally{{"[host];app;main", 3000}}));
}

TEST_F(History, ThinsOutWhatIsTooLargeAndKeepsItsShares) {
  add_slice([](FakeSamples& samples) {
    for (int round = 0; round < 20'000; ++round) samples.add({.comm = "a"}).add({.comm = "b"});
  });
  const auto replay = copy({}, kAllTimes, {}, 2 << 20);
  EXPECT_EQ(replay->thinning(), 4U);
  const Tally periods = tally(replay);
  ASSERT_EQ(periods.size(), 2U);
  for (const auto& [stack, period] : periods)
    EXPECT_NEAR(static_cast<double>(period), 20'000, 2000);
}

TEST_F(History, AGuestThatRenamesItsTasksHasFewSeriesOverTime) {
  std::set<std::string> series;
  uint64_t total = 0;
  for (uint64_t scrape = 1; scrape <= 5; ++scrape) {
    add_slice([&](FakeSamples& samples) {
      for (int name = 0; name < 10; ++name)
        samples.add({.comm = fmt::format("{}-{}", scrape, name), .vm = "web", .time = scrape});
      if (scrape >= 3) samples.add({.comm = "busy", .vm = "web", .time = scrape}, 10);
      samples.add({.comm = "", .vm = "web", .time = scrape});
      samples.add({.comm = "calm", .vm = "db", .time = scrape});
    });
    const auto replay = copy({}, {scrape, scrape + 1});
    replay->limit_series(roster, scrape, lasting.diagnostics);
    for (const auto& [stack, period] : tally(replay)) {
      series.insert(stack);
      total += period;
    }
  }
  EXPECT_EQ(series, (std::set<std::string>{"web;1-0;main", "web;1-1;main", "web;busy;main",
                                           "web;[other];main", "web;;main", "db;calm;main"}));
  EXPECT_EQ(total, 90U);
}

}  // namespace
}  // namespace kvmprof::serve
