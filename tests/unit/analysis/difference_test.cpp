#include "kvmprof/analysis/diff/difference.h"

#include <gtest/gtest.h>

#include "fake_tables.h"
#include "heard.h"

namespace kvmprof::analysis {
namespace {

using Names = std::vector<std::string>;

// a falls from 50% to 20%, b rises from 30% to 40%, "gone" had 20%, and "new" has 40%.
Difference before_and_after(const DifferenceSettings& settings) {
  Diagnostics diagnostics;
  return compare_profiles(
             {{"before", {{"cycles", 100, {{{"a"}, 50}, {{"b"}, 30}, {{"gone"}, 20}}}}},
              {"after", {{"cycles", 200, {{{"a"}, 40}, {{"b"}, 80}, {{"new"}, 80}}}}}},
             settings, diagnostics)
      .at(0);
}

Names order_of_lines(const DifferenceSettings& settings) {
  Names names;
  for (const auto& line : before_and_after(settings).lines) names.push_back(line.names.front());
  return names;
}

TEST(Difference, LinesGoByTheLeadingColumn) {
  using enum Computation::Kind;
  EXPECT_EQ(order_of_lines({{DeltaAbs}}), (Names{"new", "a", "b", "gone"}));
  EXPECT_EQ(order_of_lines({{Delta}}), (Names{"new", "b", "a", "gone"}));
  EXPECT_EQ(order_of_lines({{Ratio}}), (Names{"b", "a", "new", "gone"}));
  EXPECT_EQ(order_of_lines({.leading_side = 0}), (Names{"a", "b", "gone", "new"}));
  EXPECT_EQ(order_of_lines({.baseline_only = true}), (Names{"a", "b"}));
}

TEST(Difference, FiguresFollowPerfsFormulas) {
  using enum Computation::Kind;
  const Difference difference = before_and_after({.leading_side = 0});
  const auto of_a = [&](Computation computation) {
    return static_cast<double>(difference.compute(computation, difference.lines.front(), 1));
  };
  EXPECT_DOUBLE_EQ(of_a({Delta}), -30);
  EXPECT_DOUBLE_EQ(of_a({Ratio}), 0.8);
  EXPECT_DOUBLE_EQ(of_a({WeightedDiff, 2, 3}), 40 * 3 - 50 * 2);
}

TEST(Difference, EventsWithoutAnExactPartnerAreTold) {
  Names notes;
  Diagnostics diagnostics(as_lines([&](std::string_view line) { notes.emplace_back(line); }));
  const auto table = [](const char* event) { return NamedTable{event, 1, {{{"f"}, 1}}}; };
  compare_profiles({{"old", {table("cycles:H"), table("faults")}},
                    {"new", {table("misses"), table("cycles:G")}}},
                   {}, diagnostics);
  EXPECT_EQ(notes, (Names{"event_renamed new cycles:H cycles:G", "event_missing new faults",
                          "event_not_in_baseline new misses"}));
}

TEST(Difference, RowsThatDifferOnlyInAddressesOrTidsBecomeOne) {
  FakeTables fake;
  fake.add({.stack = {"app!"}, .comm = "", .tid = 1, .offset = 1});
  fake.add({.stack = {"app!"}, .comm = "", .tid = 2, .offset = 2});
  const Table& table = fake.build("comm,symbol");
  EXPECT_EQ(table.rows.size(), 2U);
  EXPECT_EQ(name_rows(table, fake.settings.keys, fake.store()).periods,
            (std::map<RowNames, uint64_t>{{{"[unknown]", "[.] [unknown]"}, 2}}));
}

}  // namespace
}  // namespace kvmprof::analysis
