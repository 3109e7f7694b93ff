#include <gtest/gtest.h>

#include "browser/table_outline.h"
#include "browser/zoom_stack.h"
#include "fake_tables.h"

namespace kvmprof::tui {
namespace {

using Lines = std::vector<std::string>;
using enum ZoomStack::Kind;

struct Browsing : testing::Test, FakeTables {  // NOLINT(misc-multiple-inheritance)
  void show(std::string_view keys, const std::string& symbol_filter = "") {
    outline.clear();
    const analysis::Table& table = build(keys);
    output::ReportSettings report{.columns = {.columns = {analysis::metrics::kOverhead}}};
    add_keys(report.columns.columns, settings.keys);
    layout.emplace(table, report, symbol_filter, store());
    outline.fill(layout->make_nodes());
  }

  // The cursor's line ends in " <".
  Lines screen(size_t height = 20) {
    Lines lines;
    outline.visit_screen(height, [&](OutlineNode& node, bool at_cursor) {
      const OutlineNode::Text text = node.text();
      lines.push_back(fmt::format("{:{}}{}{}{}{}", "", text.indent, node.sign(), text.figures,
                                  text.label, at_cursor ? " <" : ""));
    });
    return lines;
  }

  bool zoom(ZoomStack::Kind kind) { return zooms.toggle(kind, outline.at_cursor().subject()); }
  uint64_t zoomed_period() {
    show("symbol");
    uint64_t period = 0;
    for (const analysis::Row& row : tables.front().rows) period += row.leader.self.period;
    return period;
  }

  std::optional<TableOutline> layout;
  Outline outline;
  ZoomStack zooms{settings.zoom};
};

TEST_F(Browsing, RowsOpenIntoTheirCallTrees) {
  add_known_calls();
  show("symbol");
  EXPECT_EQ(layout->heading(), "  Overhead  Symbol  ");
  EXPECT_EQ(screen(), (Lines{"+   90.00%  [.] spin <", "+   10.00%  [.] main"}));
  outline.set_row_open(true);
  EXPECT_EQ(screen(),
            (Lines{"-   90.00%  [.] spin <", "   - spin", "      - 60.00% heavy", "           main",
                   "      - 30.00% light", "           main", "+   10.00%  [.] main"}));
  outline.move(kKeyEnd);
  EXPECT_EQ(screen(2), (Lines{"           main", "+   10.00%  [.] main <"}));
}

TEST_F(Browsing, TheCursorAndTheFoldingFollowARowThatChangesItsRank) {
  add_known_calls();
  show("symbol");
  outline.move(kKeyDown);
  outline.at_cursor().toggle();
  add({.stack = {"main"}}, 10);
  show("symbol");
  EXPECT_EQ(screen(), (Lines{"-   55.00%  [.] main <", "     main", "+   45.00%  [.] spin"}));
}

TEST_F(Browsing, AFilterKeepsTheRowsWhoseSymbolContainsIt) {
  add_known_calls();
  show("symbol", "ai");
  EXPECT_EQ(screen(), Lines{"+   10.00%  [.] main <"});
}

TEST_F(Browsing, ZoomsAddUpAndAreUndoneFromTheLast) {
  add({.stack = {"libc.so!read"}, .comm = "make", .tid = 12, .period = 8});
  add({.comm = "make", .tid = 12, .period = 4}).add({.stack = {"libc.so!read"}, .period = 2});
  show("comm,dso");
  EXPECT_FALSE(zoom(Vm)) << "no column names a VM";
  ASSERT_TRUE(zoom(Thread) && zoom(Dso));
  EXPECT_EQ(zooms.describe(), ", thread: make(12), DSO: libc.so");
  EXPECT_EQ(zooms.describe_toggle(Dso, {}), "Zoom out of libc.so DSO");
  for (const uint64_t period : {8U, 12U, 14U}) {
    EXPECT_EQ(zoomed_period(), period);
    EXPECT_EQ(zooms.pop(), period != 14);
  }
}

TEST_F(Browsing, AGuestsThreadIsFollowedAcrossVcpusButNotIntoAnotherVm) {
  add({.comm = "nginx", .tid = 1, .vm = "web1", .guest_tid = 7, .period = 8});
  add({.comm = "nginx", .tid = 2, .vm = "web1", .guest_tid = 7, .period = 4});
  add({.comm = "sh", .tid = 1, .vm = "web1", .guest_tid = 9, .period = 2});
  add({.comm = "psql", .tid = 3, .vm = "db1", .guest_tid = 7, .period = 1});
  show("comm");
  ASSERT_TRUE(zoom(Vm) && zoom(Thread));
  EXPECT_EQ(zooms.describe(), ", VM: web1, thread: nginx(7 in web1)");
  ASSERT_TRUE(zoom(Vm));
  EXPECT_EQ(zoomed_period(), 12U);
  ASSERT_TRUE(zoom(Thread) && zoom(Vm));
  EXPECT_EQ(zoomed_period(), 14U);
}

}  // namespace
}  // namespace kvmprof::tui
