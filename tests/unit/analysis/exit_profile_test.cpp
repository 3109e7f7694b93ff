#include "kvmprof/analysis/exits/exit_profile.h"

#include <gtest/gtest.h>

#include "fake_samples.h"

namespace kvmprof::analysis {
namespace {

perfdata::TracingTexts::Format kvm_format(std::string_view name, int id, std::string_view first) {
  return {"kvm",
          fmt::format("name: {}\nID: {}\nformat:\n"
                      "\tfield:u64 common_type;\toffset:0;\tsize:8;\tsigned:0;\n\n"
                      "\tfield:u64 {};\toffset:8;\tsize:8;\tsigned:0;\n"
                      "\tfield:u64 isa;\toffset:16;\tsize:8;\tsigned:0;\n\nprint fmt: \"\"\n",
                      name, id, first)};
}

class ExitProfileTest : public testing::Test {
 public:
  static constexpr size_t kEntry = 0;
  static constexpr size_t kExit = 1;

  static void prepare(FakeSamples& samples) {
    for (uint64_t id = 0; perfdata::Event& event : samples.metadata.events) {
      event.attr.type = PERF_TYPE_TRACEPOINT;
      event.attr.config = ++id;
      event.attr.period_or_frequency = 1;
    }
    samples.metadata.tracing_data =
        perfdata::make_tracing_data({.formats = {kvm_format("kvm_entry", 1, "vcpu_id"),
                                                 kvm_format("kvm_exit", 2, "exit_reason")}});
  }
  static void add(FakeSamples& samples, size_t event, uint64_t time,
                  const std::string& function = "f") {
    FakeSample sample{.stack = {function}, .tid = 201, .vm = "web1", .time = time, .event = event};
    for (const uint64_t field : {event + 1, size_t{0}, size_t{1}})
      ByteWriter(sample.raw).u64(field);
    samples.add(sample);
  }
  // The total time of each function's exits.
  static std::map<std::string, uint64_t> times(const ExitProfile& profile) {
    std::map<std::string, uint64_t> totals;
    for (const ExitRow* row : profile.table().rows(ExitOrder::Count))
      totals[*row->group.function] = row->times.total();
    return totals;
  }

  const std::vector<std::string> events = {"kvm:kvm_entry", "kvm:kvm_exit"};
  const ExitSettings by_function{.keys = {ExitKey::Symbol}};
};

TEST_F(ExitProfileTest, TimesEachExitUpToItsEntryAndDropsOneThatHasNone) {
  FakeSamples samples(events);
  prepare(samples);
  add(samples, kEntry, 100);
  add(samples, kExit, 110, "outb");
  add(samples, kEntry, 117);
  add(samples, kExit, 120, "unanswered");
  add(samples, kExit, 130, "cpuid");
  add(samples, kEntry, 132);
  ExitProfile profile(by_function, samples.store());
  samples.run(profile);
  profile.settle();
  EXPECT_EQ(times(profile), (std::map<std::string, uint64_t>{{"outb", 7}, {"cpuid", 2}}));
  EXPECT_EQ(profile.dropped_exits(), 1U);
  EXPECT_EQ(profile.vcpus().at(0).vm->name, "web1");
  EXPECT_EQ(profile.vcpus().at(0).by_state[index_of(VcpuPhase::Guest)], 10U + 3U);
}

TEST_F(ExitProfileTest, AnExitUnderWayKeepsItsNameInTheNextEpoch) {
  FakeSamples first(events);
  FakeSamples second(events);
  prepare(first);
  add(first, kEntry, 100);
  add(first, kExit, 110, "over");
  add(first, kEntry, 111);
  add(first, kExit, 120, "halt");
  add(second, kEntry, 150);
  ExitProfile profile(by_function, first.store());
  first.run(profile);
  profile.start_over(second.store());
  second.run(profile);
  EXPECT_EQ(times(profile), (std::map<std::string, uint64_t>{{"halt", 30}}));
}

}  // namespace
}  // namespace kvmprof::analysis
