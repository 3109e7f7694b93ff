#include "kvmprof/events/syntax/event_syntax.h"

#include <linux/perf_event.h>

#include <algorithm>

#include <gtest/gtest.h>

#include "kvmprof/events/catalog/event_catalog.h"
#include "kvmprof/events/catalog/tracepoint_folder.h"
#include "kvmprof/events/open/event_plan.h"

#include "fake_tree.h"

namespace kvmprof::events {
namespace {

using Names = std::vector<std::string>;

class Events : public testing::Test {
 protected:
  void SetUp() override {
    // libpfm4 reads this once, and then answers as on a Skylake.
    setenv("LIBPFM_FORCE_PMU", "skl", 1);
    add_tracepoint("sched", "sched_switch", 300);
    add_tracepoint("sched", "sched_wakeup", 301);
    add_tracepoint("sched", "sched_waking", 302);
    add_tracepoint("kvm", "kvm_exit", 40);
    tree_.write("tracing/events/sched/enable", "0\n");
    tree_.write("tracing/events/header_page", "the page\n");
    tree_.write("tracing/events/header_event", "the event\n");
  }

  void add_tracepoint(const std::string& system, const std::string& name, int id) const {
    const std::string folder = fmt::format("tracing/events/{}/{}/", system, name);
    tree_.write(folder + "id", fmt::format("{}\n", id));
    tree_.write(folder + "format", fmt::format("name: {}\nID: {}\n", name, id));
  }

  void write_pmu(const std::string& path, const std::string& text) const {
    tree_.write("sys/bus/event_source/devices/" + path, text + "\n");
  }

  void add_core_pmu(const std::string& name, int type) const {
    write_pmu(name + "/type", std::to_string(type));
    write_pmu(name + "/format/event", "config:0-7,32-35");
    write_pmu(name + "/format/umask", "config:8-15");
    write_pmu(name + "/format/edge", "config:18");
    write_pmu(name + "/format/ldlat", "config1:0-15");
    write_pmu(name + "/format/far", "config3:0-63");
    write_pmu(name + "/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3");
    write_pmu(name + "/events/mem-loads.scale", "2");
    write_pmu(name + "/events/by-mask", "event=0x10,umask=?");
    write_pmu(name + "/caps/max_precise", "3");
  }

  void make_hybrid() const {
    add_core_pmu("cpu_core", 4);
    write_pmu("cpu_core/cpus", "0-1");
    add_core_pmu("cpu_atom", 10);
    write_pmu("cpu_atom/cpus", "2-3");
  }

  KernelFolders folders() const { return {tree_.root() + "/sys", tree_.root() + "/tracing"}; }
  std::vector<ChosenEvent> parse(const std::string& text) const {
    return parse_events({text}, folders());
  }

  ChosenEvent one(const std::string& text) const {
    const auto events = parse(text);
    EXPECT_EQ(events.size(), 1U) << text;
    return events.at(0);
  }

  template <typename Named>
  static Names names_of(const std::vector<Named>& events) {
    Names names;
    names.reserve(events.size());
    for (const Named& event : events) names.push_back(event.name);
    return names;
  }

  void expect_event(const std::string& text, uint32_t type, uint64_t config) const {
    const perfdata::Attr attr = one(text).attr;
    EXPECT_EQ(attr.type, type) << text;
    EXPECT_EQ(attr.config, config) << text;
  }

  void expect_refusal(const std::string& text, std::string_view reason) const {
    try {
      parse(text);
      ADD_FAILURE() << text << " was accepted";
    } catch (const UsageError& error) {
      EXPECT_NE(std::string_view(error.what()).find(reason), std::string::npos) << error.what();
    }
  }

  // The modifiers of what is counted.
  static std::string included(const ChosenEvent& event) {
    std::string letters;
    for (const auto& [letter, flag] : {std::pair('u', perfdata::AttrFlag::ExcludeUser),
                                       {'k', perfdata::AttrFlag::ExcludeKernel},
                                       {'h', perfdata::AttrFlag::ExcludeHypervisor},
                                       {'G', perfdata::AttrFlag::ExcludeGuest},
                                       {'H', perfdata::AttrFlag::ExcludeHost}}) {
      if (!event.attr.has(flag)) letters += letter;
    }
    return letters;
  }

  FakeTree tree_;
};

TEST_F(Events, GenericNamesHaveTheKernelsNumbers) {
  expect_event("cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);
  expect_event("branches", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS);
  expect_event("branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES);
  expect_event("ref-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES);
  expect_event("cs", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES);
  expect_event("major-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ);
  expect_event("L1-dcache-loads", PERF_TYPE_HW_CACHE, 0);
  expect_event("LLC-store-misses", PERF_TYPE_HW_CACHE, 0x10102);
  expect_event("branch-load-misses", PERF_TYPE_HW_CACHE, 0x10005);
  expect_event("d-tlb-miss", PERF_TYPE_HW_CACHE, 0x10003);
  expect_event("r1a8", PERF_TYPE_RAW, 0x1a8);
}

TEST_F(Events, ModifiersChooseWhatIsCounted) {
  EXPECT_EQ(included(one("cycles")), "ukhGH");
  EXPECT_EQ(included(one("cycles:u")), "uGH");
  EXPECT_EQ(included(one("cycles:khG")), "khG");
  EXPECT_EQ(included(one("cycles:H")), "ukhH");
  EXPECT_EQ(included(one("cycles:ppGH")), "ukhGH");
  EXPECT_EQ(one("cycles:pup").attr.precision(), 2U);
  EXPECT_TRUE(one("cycles:P").most_precise);
  EXPECT_TRUE(one("cycles:k").chose_privilege);
  EXPECT_FALSE(one("cycles:G").chose_privilege);
  EXPECT_TRUE(one("cycles:G").chose_machine);
  EXPECT_EQ(one("cycles:upp").name, "cycles:upp");
}

TEST_F(Events, GroupsPassTheirModifiersOn) {
  const auto events = parse_events({"cs", "pair{cycles, faults:k}:uS,dummy"}, folders());
  ASSERT_EQ(names_of(events), (Names{"cs", "cycles", "faults:k", "dummy"}));
  EXPECT_EQ(events[1].group_name, "pair");
  EXPECT_EQ(events[1].group_size, 2U);
  EXPECT_EQ(events[2].leader, 1U);
  EXPECT_EQ(events[3].leader, 3U);
  EXPECT_EQ(included(events[1]), "uGH");
  EXPECT_EQ(included(events[2]), "ukGH");
  EXPECT_TRUE(events[1].reads_group && events[2].reads_group && !events[3].reads_group);
}

TEST_F(Events, TermsSayHowToSample) {
  const ChosenEvent event = one("cycles/freq=9,period=0x100,call-graph=fp,no-inherit,time=0/u");
  EXPECT_EQ(event.terms.period, 256U);
  EXPECT_EQ(event.terms.frequency, std::nullopt);
  EXPECT_EQ(event.terms.call_graph, "fp");
  EXPECT_EQ(event.terms.inherit, false);
  EXPECT_EQ(event.terms.time, false);
  EXPECT_EQ(included(event), "uGH");
  EXPECT_EQ(one("cs/name='a,b/c=d'/").name, "a,b/c=d");
}

TEST_F(Events, PmuTermsLandInTheirBits) {
  add_core_pmu("cpu", 4);
  expect_event("cpu/event=0x1c2,umask=3,edge/", 4, 0x1'0004'03c2);
  expect_event("cpu/r1a8/", 4, 0x1a8);
  expect_event("cpu/by-mask,umask=2/", 4, 0x210);
  expect_event("cpu/instructions/", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS);
  expect_event("MEM-LOADS:p", 4, 0x1cd);
  EXPECT_EQ(one("cpu/mem-loads/").attr.config1, 3U);
  EXPECT_EQ(one("cpu/ldlat=4,mem-loads/").attr.config1, 4U);
  EXPECT_EQ(one("mem-loads/ldlat=30/").attr.config1, 30U);
  EXPECT_EQ(one("cpu/config=1,config2=7/k").attr.config2, 7U);
  EXPECT_EQ(one("cpu/event=1,umask=2/k").name, "cpu/event=1,umask=2/k");
  expect_refusal("cpu/umask=256/", "at most 0xff");
  expect_refusal("cpu/by-mask/", "needs the term 'umask'");
  expect_refusal("cpu/nosuch/", "edge, event, far, ldlat, umask, period");
  expect_refusal("cpu/far=1/", "config3");
  expect_refusal("cpu/mem-loads,cycles/", "more than one event");
}

TEST_F(Events, HybridCpusGetOneEventForEachKindOfCore) {
  make_hybrid();
  const auto events = parse("instructions:u,r10,cs");
  ASSERT_EQ(names_of(events), (Names{"cpu_core/instructions/u", "cpu_atom/instructions/u",
                                     "cpu_core/r10/", "cpu_atom/r10/", "cs"}));
  EXPECT_EQ(events[0].attr.config, 0x4'0000'0001U);
  EXPECT_EQ(events[1].attr.config, 0xa'0000'0001U);
  EXPECT_EQ(events[1].cpus, (std::vector{2, 3}));
  EXPECT_EQ(events[3].attr.type, 10U);
  EXPECT_TRUE(events[4].cpus.empty());
  expect_event("cpu_atom/cycles/", PERF_TYPE_HARDWARE, 0xa'0000'0000);
}

TEST_F(Events, HybridCpusGetOneGroupForEachKindOfCore) {
  make_hybrid();
  const auto events = parse("{cycles,mem-loads,cs}");
  ASSERT_EQ(names_of(events), (Names{"cpu_core/cycles/", "cpu_core/mem-loads/", "cs",
                                     "cpu_atom/cycles/", "cpu_atom/mem-loads/", "cs"}));
  EXPECT_EQ(events[3].group_size, 3U);
  EXPECT_EQ(events[5].leader, 3U);
  EXPECT_EQ(events[2].cpus, (std::vector{0, 1}));
  EXPECT_EQ(events[5].cpus, (std::vector{2, 3}));
}

TEST_F(Events, HybridCpusHoldVcpusByAClock) {
  make_hybrid();
  Diagnostics diagnostics;
  SamplingSettings sampling{.call_graph = {CallGraphMode::FramePointers}};
  const auto plan = [&](const VmSelectors& vms) {
    return plan_events(sampling, {.vms = vms}, {}, diagnostics, folders());
  };
  EXPECT_EQ(plan({}).events.size(), 2U);
  EXPECT_EQ(plan({VmSelector("web1")}).events.at(0).name, "cpu-clock");
  EXPECT_EQ(diagnostics.times("holds_on_some_cpus"), 0U);
  sampling.events = {"ref-cycles"};
  plan({VmSelector("web1")});
  EXPECT_EQ(diagnostics.times("holds_on_some_cpus"), 1U);
  EXPECT_EQ(diagnostics.times("holds_share_a_counter"), 1U);
}

TEST_F(Events, NoCounterIncludesGuestsUnderTheMediatedPmu) {
  tree_.write("sys/module/kvm_intel/parameters/enable_mediated_pmu", "Y\n");
  Diagnostics diagnostics;
  const auto plan = [&](const Names& events, Targets::Kind kind) {
    return plan_events({.events = events}, {}, {.kind = kind}, diagnostics, folders());
  };
  EXPECT_TRUE(
      plan({}, Targets::Kind::Command).events.at(0).attr.has(perfdata::AttrFlag::ExcludeGuest));
  EXPECT_EQ(plan({}, Targets::Kind::Cpus).events.at(0).name, "cpu-clock");
  for (const PlannedEvent& event :
       plan({"cycles:HG", "r10:HG", "LLC-loads:HG", "cpu-clock:HG"}, Targets::Kind::Cpus).events) {
    EXPECT_EQ(event.attr.has(perfdata::AttrFlag::ExcludeGuest),
              event.attr.type != PERF_TYPE_SOFTWARE)
        << event.name;
  }
  EXPECT_EQ(diagnostics.times("guests_left_out_for_mediated_pmu"), 3U);
  EXPECT_THROW(plan({"cycles:G"}, Targets::Kind::Cpus), Error);
}

TEST_F(Events, TracepointsTakeWildcards) {
  expect_event("sched:sched_switch", PERF_TYPE_TRACEPOINT, 300);
  EXPECT_EQ(names_of(parse("sched:*wak*:k")), (Names{"sched:sched_wakeup", "sched:sched_waking"}));
  EXPECT_EQ(parse("*:*").size(), 4U);
  EXPECT_EQ(parse("{sched:*}")[0].group_size, 3U);
  EXPECT_EQ(included(one("kvm:kvm_exi?:k")), "kGH");
  EXPECT_EQ(one("kvm:kvm_exit/period=5/").terms.period, 5U);
}

TEST_F(Events, MissingTracefsIsBlamedOnlyForTracepoints) {
  const KernelFolders none{.sysfs = tree_.root(), .tracefs = tree_.root()};
  const auto message = [&](const std::string& text) -> std::string {
    try {
      return parse_events({text}, none).at(0).name;
    } catch (const Error& error) {
      return error.what();
    }
  };
  EXPECT_TRUE(message("sched:sched_switch").starts_with("cannot read the tracepoints"));
  EXPECT_TRUE(message("cylces:u").ends_with("'kvmprof list' shows what it has"));
  EXPECT_EQ(message("INST_RETIRED:ANY_P"), "INST_RETIRED:ANY_P");
}

TEST_F(Events, TracingDataHoldsTheChosenFormats) {
  const auto chosen = parse("cs,kvm:kvm_exit,sched:sched_waking/name=renamed/");
  const std::vector<perfdata::Event> events(chosen.begin(), chosen.end());
  const ByteBuffer data = read_tracing_data(events, folders());
  EXPECT_NE(as_text(data).find("name: kvm_exit"), std::string::npos);
  EXPECT_NE(as_text(data).find("name: sched_waking"), std::string::npos);
  EXPECT_EQ(as_text(data).find("name: sched_switch"), std::string::npos);
  EXPECT_TRUE(read_tracing_data(std::span(events).first(1), folders()).empty());
}

// The codes are those of Intel's manual.
TEST_F(Events, LibpfmKnowsTheVendorsNames) {
  EXPECT_EQ(one("BR_MISP_RETIRED:CONDITIONAL").attr.config & 0xffff, 0x01c5U);
  EXPECT_EQ(one("skl::UOPS_ISSUED:ANY:c=2").attr.config & 0xff00ffff, 0x0200010eU);
  EXPECT_EQ(included(one("UOPS_ISSUED.ANY")), "ukhGH");
  EXPECT_EQ(included(one("UOPS_ISSUED:ANY:uG")), "uG");
  expect_refusal("UOPS_ISSUED:NOSUCH", "libpfm4");
}

TEST_F(Events, BadTextIsRefusedWithTheReason) {
  expect_refusal("cylces", "'kvmprof list'");
  expect_refusal("sched:nosuch*", "'kvmprof list'");
  expect_refusal("iTLB-stores", "no event");
  expect_refusal("nosuch/event=1/", "no PMU or event");
  expect_refusal("", "is missing");
  expect_refusal("cs,", "is missing");
  expect_refusal("{}", "is missing");
  expect_refusal("{cs,dummy", "closing '}'");
  expect_refusal("{cs,{dummy}}", "nested");
  expect_refusal("cs}", "unexpected '}'");
  expect_refusal("cs:x", "unknown modifier 'x'");
  expect_refusal("cs:pppp", "'ppp'");
  expect_refusal("cs/period=1", "closing '/'");
  expect_refusal("cs/period=0/", "at least 1");
  expect_refusal("cs/period=soon/", "needs a number");
  expect_refusal("cs/name='a/", "quote");
  expect_refusal("cs/umask=1/", "unknown term 'umask'");
  expect_refusal("mem:main", "needs an address");
  expect_refusal("mem:0x1000/3", "length");
  expect_refusal("mem:0x1000:wx", "on code (x) or on data");
  expect_refusal("mem:0x1000:ww", "expected the access");
  expect_refusal("cs/branch_type=some/", "any_call");
}

TEST(EventNames, TakeAModifierWhereItBelongs) {
  const auto with_u = [](std::string name) {
    add_modifier_to_name(name, 'u');
    return name;
  };
  EXPECT_EQ(with_u("cycles"), "cycles:u");
  EXPECT_EQ(with_u("cycles:pp"), "cycles:ppu");
  EXPECT_EQ(with_u("cpu/event=1/"), "cpu/event=1/u");
  EXPECT_EQ(with_u("sched:sched_switch"), "sched:sched_switch:u");
}

TEST_F(Events, TheCatalogShowsWhatTheFoldersHold) {
  add_core_pmu("cpu", 4);
  EXPECT_EQ(names_of(list_events(EventKind::Pmu, folders())), (Names{"by-mask", "mem-loads"}));
  const Names tracepoints = names_of(list_events(EventKind::Tracepoint, folders()));
  EXPECT_EQ(parse_events(tracepoints, folders()).size(), 4U);
  const Names libpfm = names_of(list_events(EventKind::Libpfm, folders()));
  EXPECT_EQ(std::ranges::count(libpfm, "skl::UOPS_ISSUED:ANY"), 1);
}

// Intel's manual gives UOPS_ISSUED.ANY the event 0x0e and the mask 0x01.
TEST_F(Events, TheCatalogDescribesAndEncodesAVendorsEvent) {
  add_core_pmu("cpu", 4);
  const std::vector<ListedEvent> events = list_events(EventKind::Libpfm, folders());
  const auto event = std::ranges::find(events, "skl::UOPS_ISSUED:ANY", &ListedEvent::name);
  ASSERT_NE(event, events.end());
  EXPECT_EQ(event->pmu, "cpu");
  EXPECT_EQ(parse_events({event->encoding}, folders()).front().attr.config & 0xffff, 0x010eU);
  EXPECT_FALSE(event->description.empty());
  EXPECT_NE(event->selection, event->description);
}

}  // namespace
}  // namespace kvmprof::events
