// The expected texts are laid out as `perf report --stdio` and `perf diff` lay theirs out.
#include <gtest/gtest.h>

#include "kvmprof/output/report/difference_printer.h"
#include "kvmprof/output/report/report_plan.h"

#include "fake_tables.h"

namespace kvmprof::output {
namespace {

using GraphLayout = analysis::CallGraphSettings::Layout;

analysis::SortKeys keys_of(std::string_view names) { return analysis::parse_sort_keys(names, {}); }

// NOLINTNEXTLINE(misc-multiple-inheritance): a fixture must derive from testing::Test
struct Report : testing::Test, FakeTables {
  Report() {
    add_known_calls();
    choices.histogram.call_graph.layout = GraphLayout::None;
  }

  std::string text() {
    const ReportPlan plan = choices.plan(metadata, false, true);
    settings = plan.histogram;
    std::string keys;
    for (const analysis::SortKey key : settings.keys)
      keys += fmt::format("{},", key.dimension->name);
    build(keys);
    Output out(-1);
    print_report(tables, plan.report, filter_settings, store(), out);
    return std::string(out.text());
  }

  std::string graph_of_spin(GraphLayout layout) {
    choices.histogram.call_graph.layout = layout;
    choices.sort = keys_of("symbol");
    filter_settings.symbols = {"spin"};
    return text();
  }

  TableChoices choices{
      .default_keys = keys_of("comm,dso,symbol"), .children = false, .report = {.quiet = true}};
};

TEST_F(Report, HasPerfsHeadingsAndColumns) {
  choices.report.quiet = false;
  choices.sample_counts = true;
  EXPECT_EQ(text(),
            "# To display the perf.data header info, please use --header/--header-only options.\n"
            "#\n#\n# Total Lost Samples: 0\n#\n"
            "# Samples: 10  of event 'cycles'\n"
            "# Event count (approx.): 10\n"
            "#\n"
            "# Overhead       Samples  Command  Shared Object  Symbol  \n"
            "# ........  ............  .......  .............  ........\n"
            "#\n"
            "    90.00%             9  app      app            [.] spin\n"
            "    10.00%             1  app      app            [.] main\n"
            "\n\n");
}

TEST_F(Report, ChildrenComeFirstAndThePercentLimitGoesByThem) {
  choices.children = true;
  choices.sort = keys_of("symbol");
  choices.report.percent_limit = 50;
  EXPECT_EQ(text(),
            "   100.00%    10.00%  [.] main\n"
            "    90.00%    90.00%  [.] spin\n"
            "    60.00%     0.00%  [.] heavy\n"
            "\n\n");
}

TEST_F(Report, AKeyWithOneFilteredValueHeadsTheReport) {
  filter_settings = {.comms = {"app"}, .symbols = {"spin", "other"}};
  EXPECT_EQ(text(), "# comm: app\n    90.00%  app            [.] spin\n\n\n");
}

TEST_F(Report, WidthsCutCellsAndASeparatorLeavesThem) {
  choices.fields = keys_of("sample,symbol");
  choices.fields_add = false;
  choices.report.columns.widths = {3, 6};
  EXPECT_EQ(text(), "    9  [.] sp\n    1  [.] ma\n\n\n");
  choices.report.columns = {.widths = {2}, .separator = "i"};
  EXPECT_EQ(text(), " 9i[.] sp.n\n 1i[.] ma.n\n\n\n");
}

TEST_F(Report, AHierarchyIndentsEachKey) {
  choices.histogram.hierarchy = true;
  EXPECT_EQ(text(),
            "   100.00%        app    \n"
            "      100.00%        app          \n"
            "          90.00%        [.] spin\n"
            "          10.00%        [.] main\n"
            "\n\n");
}

TEST_F(Report, AGraphHasSharesOfTheTotal) {
  EXPECT_EQ(graph_of_spin(GraphLayout::Graph),
            "    90.00%  [.] spin\n"
            "            |          \n"
            "            |--60.00%--heavy\n"
            "            |          main\n"
            "            |          \n"
            "             --30.00%--light\n"
            "                       main\n"
            "\n\n\n");
}

TEST_F(Report, AFractalGraphHasSharesOfTheFork) {
  choices.call_graph_order = analysis::CallGraphSettings::Order::Caller;
  EXPECT_EQ(graph_of_spin(GraphLayout::Fractal),
            "    90.00%  [.] spin\n"
            "            |\n"
            "            ---main\n"
            "               |          \n"
            "               |--66.67%--heavy\n"
            "               |          spin\n"
            "               |          \n"
            "                --33.33%--light\n"
            "                          spin\n"
            "\n\n\n");
}

TEST_F(Report, FoldedStacksTakeALineEach) {
  EXPECT_EQ(graph_of_spin(GraphLayout::Folded),
            "    90.00%  [.] spin\n60.00% spin;heavy;main\n30.00% spin;light;main\n\n\n");
}

TEST_F(Report, GuestSamplesBringAVmColumnUnlessKeysAreChosen) {
  const auto columns = [&](bool adds_vm) {
    return choices.plan(metadata, true, adds_vm).report.columns.columns;
  };
  EXPECT_EQ(columns(true), keys_of("overhead,vm,comm,dso,symbol"));
  EXPECT_EQ(columns(false), keys_of("overhead,comm,dso,symbol"));
  choices.sort = keys_of("dso");
  choices.cpu_utilization = true;
  EXPECT_EQ(columns(true),
            keys_of("overhead,overhead_sys,overhead_us,overhead_guest_sys,overhead_guest_us,dso"));
}

TEST(DifferencePrinting, HasPerfsHeadingsAndLeavesMissingFiguresBlank) {
  const analysis::Difference difference{.event = "cycles",
                                        .totals = {100, 200},
                                        .baseline_total = 100,
                                        .lines = {{{"[.] new"}, {std::nullopt, 160}},
                                                  {{"[.] a"}, {75, 40}},
                                                  {{"[.] gone"}, {25, std::nullopt}}}};
  Output out(-1);
  print_differences({difference}, {.keys = keys_of("symbol"), .shown_keys = keys_of("symbol")},
                    out);
  EXPECT_EQ(out.text(),
            "# Event 'cycles'\n"
            "#\n"
            "# Baseline  Delta Abs  Symbol  \n"
            "# ........  .........  ........\n"
            "#\n"
            "              +80.00%  [.] new\n"
            "    75.00%    -55.00%  [.] a\n"
            "    25.00%             [.] gone\n");
}

}  // namespace
}  // namespace kvmprof::output
