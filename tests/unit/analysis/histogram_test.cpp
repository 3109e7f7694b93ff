#include <gtest/gtest.h>

#include "kvmprof/analysis/flame/flame_graph.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "fake_tables.h"

namespace kvmprof::analysis {
namespace {

using Rows = std::vector<std::string>;

// NOLINTNEXTLINE(misc-multiple-inheritance): a fixture must derive from testing::Test
struct Tables : testing::Test, FakeTables {
  Tables() : FakeTables({"cycles", "faults"}) {}

  // Each as "CELL|CELL|SELF/WITH CHILDREN".
  Rows texts_of(std::span<const Row> rows, std::span<const SortKey> keys) {
    Rows texts;
    for (const Row& row : rows) {
      TextBuffer text;
      for (const SortKey key : keys) {
        key.dimension->print({row, *key.dimension, store()}, text);
        text.put('|');
      }
      text.print("{}/{}", row.leader.self.period, row.leader.with_children);
      texts.emplace_back(trim(text.text()));
    }
    return texts;
  }
  Rows rows_by(std::string_view keys) {
    const Table& table = build(keys);
    return texts_of(table.rows, settings.keys);
  }

  // As "main 10 (heavy spin 6, light spin 3)".
  std::string text_of(const CallTree& tree) {
    std::string text;
    for (const CallId call : tree.calls) {
      text += store().symbolizer().name(tables.front().distinct_calls[call].function);
      text += ' ';
    }
    text += std::to_string(tree.total.period);
    Rows branches;
    for (const CallTree& branch : tree.branches) branches.push_back(text_of(branch));
    return branches.empty() ? text : fmt::format("{} ({})", text, join(branches, ", "));
  }
  std::string first_tree() {
    const Table& table = build("symbol");
    CallTreeBuilder builder = table.tree_builder(settings.call_graph);
    return text_of(table.call_tree(table.rows.front(), builder));
  }
};

TEST(SortKeyNames, AShortenedNameMeansWhatItDoesInPerf) {
  using namespace dimensions;
  EXPECT_EQ(parse_sort_keys("c,s,t,src,pa,o,sa,pe,v", {}),
            (SortKeys{kComm, kSymbol, kTime, kSrcline, kParent, metrics::kOverhead,
                      metrics::kSamples, metrics::kPeriod, kVm}));
  EXPECT_EQ(parse_sort_keys("+cpu,dso", {kDso}), (SortKeys{kDso, kCpu}));
  EXPECT_THROW(parse_sort_keys("comm,nothing", {}), UsageError);
}

TEST(SortKeyNames, EveryListedNameIsAKeyOfItsOwn) {
  const std::vector<std::string_view> names = sort_key_names();
  EXPECT_EQ(parse_sort_keys(join(names, ","), {}).size(), names.size());
}

TEST(SortKeyNames, DiffTakesThreadsByCommandAndRefusesTimesAndMetrics) {
  EXPECT_EQ(parse_diff_keys("pid,tid,tgid,guest_pid,guest_tid,vm", {}),
            (SortKeys{dimensions::kComm, dimensions::kVm}));
  EXPECT_THROW(parse_diff_keys("time", {}), UsageError);
  EXPECT_THROW(parse_diff_keys("overhead", {}), UsageError);
}

TEST_F(Tables, EachDimensionShowsItsValue) {
  add({.stack = {"[guest.kernel.kallsyms]!idle"},
       .comm = "swapper",
       .tid = 31,
       .vm = "web1",
       .vcpu = 2,
       .guest_pid = 5,
       .guest_tid = 6,
       .cpu = 7,
       .time = 12'345'678'901,
       .period = 2});
  add({.comm = "make", .pid = 8, .tid = 9, .cpu = -1, .time = 50'000'000});
  const std::vector<std::pair<std::string, Rows>> expected = {
      {"comm,dso,symbol",
       {"swapper|[guest.kernel.kallsyms]|[g] idle|2/2", "make|app|[.] main|1/1"}},
      {"pid", {"31::31|2/2", "9:make|1/1"}},
      {"tid", {"31::31|2/2", "9:make|1/1"}},
      {"tgid", {"200::200|2/2", "8:make|1/1"}},
      {"vm,vcpu,guest_pid,guest_tid", {"web1|2|5|6|2/2", "[host]|-|-|-|1/1"}},
      {"cpu,time", {"007|12.300000|2/2", "-001|0.000000|1/1"}},
      {"srcline,srcfile", {"idle+0||2/2", "main+0||1/1"}},
  };
  for (const auto& [keys, rows] : expected) EXPECT_EQ(rows_by(keys), rows);
}

TEST_F(Tables, TiesGoByTheKeysWithNumbersRisingAndUnnamedCodeLast) {
  add({.stack = {"app!"}, .cpu = 2})
      .add({.stack = {"b"}, .cpu = 10})
      .add({.stack = {"a"}, .cpu = 9});
  add({.stack = {"z"}, .cpu = 11}, 2);
  EXPECT_EQ(rows_by("symbol"),
            (Rows{"[.] z|2/2", "[.] a|1/1", "[.] b|1/1", "[.] 0x0000000000000100|1/1"}));
  EXPECT_EQ(rows_by("cpu"), (Rows{"011|2/2", "002|1/1", "009|1/1", "010|1/1"}));
  settings.order = {dimensions::kCpu};
  EXPECT_EQ(rows_by("cpu"), (Rows{"002|1/1", "009|1/1", "010|1/1", "011|2/2"}));
}

TEST_F(Tables, EqualIdsOfTwoGuestsStayApartButUnknownOnesDoNot) {
  add({.tid = 1, .vm = "a", .guest_pid = 7, .period = 8});
  add({.tid = 2, .vm = "b", .guest_pid = 7, .period = 4});
  add({.tid = 1, .vm = "a", .period = 2}).add({.period = 1});
  EXPECT_EQ(rows_by("guest_pid"), (Rows{"7|8/8", "7|4/4", "-|3/3"}));
}

TEST_F(Tables, ChildrenCountARecursiveFunctionOnce) {
  add({.stack = {"spin", "walk", "walk", "main"}}, 3).add({.stack = {"walk", "walk", "main"}}, 2);
  settings.children = true;
  settings.call_graph.order = CallGraphSettings::Order::Caller;
  EXPECT_EQ(rows_by("symbol"), (Rows{"[.] main|0/5", "[.] walk|2/5", "[.] spin|3/3"}));
}

TEST_F(Tables, ParentsOfOneNameShareARow) {
  add({.stack = {"copy", "a.so!sys_read"}}, 2).add({.stack = {"b.so!sys_read", "main"}}).add({});
  EXPECT_EQ(rows_by("parent"), (Rows{"sys_read|3/3", "[other]|1/1"}));
  settings.needs_parent = true;
  EXPECT_EQ(rows_by("parent"), Rows{"sys_read|3/3"});
}

TEST_F(Tables, AHierarchySumsAndSortsEachLevel) {
  add({.stack = {"x"}, .comm = "one"}, 4);
  add({.stack = {"x"}, .comm = "two"}, 2).add({.stack = {"y"}, .comm = "two"}, 3);
  settings.hierarchy = true;
  const Table& table = build("comm,symbol");
  const std::span<const SortKey> keys = settings.keys;
  EXPECT_EQ(texts_of(table.rows, keys.first(1)), (Rows{"two|5/5", "one|4/4"}));
  EXPECT_EQ(texts_of(table.rows[0].below(), keys.last(1)), (Rows{"[.] y|3/3", "[.] x|2/2"}));
}

TEST_F(Tables, AGroupSortsByTheChosenMember) {
  add({.stack = {"x"}}, 2).add({.stack = {"y"}}).add({.stack = {"y"}, .event = 1}, 5);
  build("symbol");
  EXPECT_EQ(tables.size(), 2U);
  settings.grouping = HistogramSettings::Grouping::All;
  EXPECT_EQ(rows_by("symbol"), (Rows{"[.] x|2/2", "[.] y|1/1"}));
  settings.group_sort_index = 1;
  EXPECT_EQ(rows_by("symbol"), (Rows{"[.] y|1/1", "[.] x|2/2"}));
  EXPECT_EQ(tables.front().rows.front().share(1).self.samples, 5U);
}

TEST_F(Tables, RelativeTotalsCountOnlyWhatIsSelected) {
  add_known_calls();
  filter_settings.symbols = {"spin"};
  EXPECT_EQ(build("symbol").total().period, 10U);
  settings.relative = true;
  EXPECT_EQ(build("symbol").total().period, 9U);
}

TEST_F(Tables, CallTreesForkWhereStacksDifferAndKeepToTheThreshold) {
  add_known_calls();
  EXPECT_EQ(first_tree(), "9 (spin 9 (heavy main 6, light main 3))");
  settings.call_graph.order = CallGraphSettings::Order::Caller;
  EXPECT_EQ(first_tree(), "9 (main 9 (heavy spin 6, light spin 3))");
  settings.children = true;
  settings.call_graph.threshold = 40;
  EXPECT_EQ(first_tree(), "10 (main 10 (heavy spin 6))");
}

TEST_F(Tables, ARowLeadsBackToTheSamplesThatItCounts) {
  add_known_calls();
  add({.stack = {"spin", "light"}, .comm = "other"}, 2);
  settings.children = true;
  const Table& table = build("comm,symbol");
  ASSERT_EQ(table.rows.size(), 6U);
  for (const Row& row : table.rows) {
    const FlameGraph graph =
        build_flame_graph(*profile, settings, 0, std::array{&row}, *filter, store());
    EXPECT_EQ(graph.nodes.front().total.period, row.leader.with_children);
  }
}

}  // namespace
}  // namespace kvmprof::analysis
