#include "kvmprof/output/counts/count_printer.h"

#include <linux/perf_event.h>

#include <gtest/gtest.h>

namespace kvmprof::output {
namespace {

constexpr uint64_t kTwoSeconds = 2'000'000'000;

analysis::CountRow counted_row(const char* name, uint32_t type, uint64_t config, uint64_t value,
                               uint64_t running = kTwoSeconds) {
  return {.name = name,
          .attr = {.type = type, .config = config},
          .sources = 1,
          .raw = {value, kTwoSeconds, running}};
}

analysis::CountRow time_row(const char* name, analysis::CountOrigin origin, uint64_t time) {
  analysis::CountRow row = counted_row(name, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, time);
  row.origin = origin;
  row.unit = "msec";
  row.scale = 1e-6;
  return row;
}

analysis::CountTable table_of_counts(std::vector<analysis::CountRow> rows,
                                     uint64_t elapsed = 2 * kTwoSeconds) {
  analysis::CountTable table{
      .blocks = {{.id = 7, .label = "a,b", .elapsed = elapsed, .rows = std::move(rows)}},
      .elapsed = elapsed};
  estimate_amounts(table, true);
  return table;
}

std::string printed_counts(const analysis::CountTable& table, CountLayout layout = {}) {
  TextBuffer out;
  layout.subject = "'x'";
  if (!layout.separator.empty()) layout.format = CountLayout::Format::Separated;
  CountPrinter(layout, out).print_total(table);
  return std::string(out.text());
}

// The texts are what `perf stat report` of perf 6.1 prints for a file with these counts.
TEST(CountPrinter, DerivesPerfsFigures) {
  constexpr uint32_t kCore = PERF_TYPE_HARDWARE;
  constexpr uint32_t kCache = PERF_TYPE_HW_CACHE;
  const analysis::CountTable table = table_of_counts({
      time_row("task-clock", analysis::CountOrigin::Event, kTwoSeconds),
      counted_row("cycles", kCore, 0, 6'000'000'000),
      counted_row("stalled-cycles-frontend", kCore, 7, 600'000'000),
      counted_row("stalled-cycles-backend", kCore, 8, 1'500'000'000),
      counted_row("instructions", kCore, 1, 4'500'000'000, kTwoSeconds / 2),
      counted_row("branches", kCore, 4, 1'500'000'000),
      counted_row("branch-misses", kCore, 5, 30'000'000),
      counted_row("cache-references", kCore, 2, 4'000'000),
      counted_row("cache-misses", kCore, 3, 50'000),
      counted_row("L1-dcache-loads", kCache, 0, 3'000'000'000),
      counted_row("L1-dcache-load-misses", kCache, 0x10000, 90'000'000),
      counted_row("LLC-loads", kCache, 2, 2000),
      counted_row("LLC-load-misses", kCache, 0x10002, 0),
      counted_row("iTLB-load-misses", kCache, 0x10004, 5),
      counted_row("dTLB-loads", kCache, 3, 7, 0),
  });
  EXPECT_EQ(printed_counts(table), R"(
 Performance counter stats for 'x':

)"
                                   "           2000.00 msec task-clock                       #    "
                                   "0.500 CPUs utilized          \n"
                                   "        6000000000      cycles                           #    "
                                   "3.000 GHz                    \n"
                                   "         600000000      stalled-cycles-frontend          #   "
                                   "10.00% frontend cycles idle   \n"
                                   "        1500000000      stalled-cycles-backend           #   "
                                   "25.00% backend cycles idle    \n"
                                   "        9000000000      instructions                     #    "
                                   "1.50  insn per cycle         \n"
                                   "                                                  #    0.17  "
                                   "stalled cycles per insn  (50.00%)\n"
                                   "        1500000000      branches                         #  "
                                   "750.000 M/sec                  \n"
                                   "          30000000      branch-misses                    #    "
                                   "2.00% of all branches        \n"
                                   "           4000000      cache-references                 #    "
                                   "2.000 M/sec                  \n"
                                   "             50000      cache-misses                     #    "
                                   "1.250 % of all cache refs    \n"
                                   "        3000000000      L1-dcache-loads                  #    "
                                   "1.500 G/sec                  \n"
                                   "          90000000      L1-dcache-load-misses            #    "
                                   "3.00% of all L1-dcache accesses\n"
                                   "              2000      LLC-loads                        # "
                                   "1000.000 /sec                   \n"
                                   "                 0      LLC-load-misses                  #    "
                                   "0.00% of all LL-cache accesses\n"
                                   "                 5      iTLB-load-misses                       "
                                   "                            \n"
                                   "     <not counted>      dTLB-loads                             "
                                   "                       (0.00%)\n"
                                   "\n       4.000000000 seconds time elapsed\n\n");
  EXPECT_EQ(printed_counts(table, {.separator = ","}),
            "2000.00,msec,task-clock,2000000000,100.00,0.500,CPUs utilized\n"
            "6000000000,,cycles,2000000000,100.00,3.000,GHz\n"
            "600000000,,stalled-cycles-frontend,2000000000,100.00,10.00,frontend cycles idle\n"
            "1500000000,,stalled-cycles-backend,2000000000,100.00,25.00,backend cycles idle\n"
            "9000000000,,instructions,1000000000,50.00,1.50,insn per cycle\n"
            ",,,,0.17,stalled cycles per insn\n"
            "1500000000,,branches,2000000000,100.00,750.000,M/sec\n"
            "30000000,,branch-misses,2000000000,100.00,2.00,of all branches\n"
            "4000000,,cache-references,2000000000,100.00,2.000,M/sec\n"
            "50000,,cache-misses,2000000000,100.00,1.250,of all cache refs\n"
            "3000000000,,L1-dcache-loads,2000000000,100.00,1.500,G/sec\n"
            "90000000,,L1-dcache-load-misses,2000000000,100.00,3.00,of all L1-dcache accesses\n"
            "2000,,LLC-loads,2000000000,100.00,1000.000,/sec\n"
            "0,,LLC-load-misses,2000000000,100.00,0.00,of all LL-cache accesses\n"
            "5,,iTLB-load-misses,2000000000,100.00,,\n"
            "<not counted>,,dTLB-loads,0,0.00,,\n");
}

TEST(CountPrinter, EachSideOfAVmHasItsOwnTime) {
  using enum analysis::CountOrigin;
  std::vector rows{time_row("guest_time", GuestTime, 1'500'000'000),
                   time_row("host_time", HostTime, 500'000'000),
                   counted_row("cycles:G", PERF_TYPE_HARDWARE, 0, 4'500'000'000),
                   counted_row("cycles:H", PERF_TYPE_HARDWARE, 0, 1'000'000'000),
                   counted_row("instructions:H", PERF_TYPE_HARDWARE, 1, 250'000'000),
                   counted_row("kvm.exits", 0, 0, 8000),
                   counted_row("kvm.io_exits", 0, 0, 2000)};
  rows[2].attr.set(perfdata::AttrFlag::ExcludeHost);
  for (const size_t host : {3U, 4U}) rows[host].attr.set(perfdata::AttrFlag::ExcludeGuest);
  rows[5].origin = rows[6].origin = Kvm;
  EXPECT_EQ(printed_counts(table_of_counts(rows),
                           {.separator = ",", .aggregation = analysis::Aggregation::Vm}),
            R"(a\x2cb,7,1500.00,msec,guest_time,2000000000,100.00,0.375,CPUs utilized
a\x2cb,7,500.00,msec,host_time,2000000000,100.00,0.125,CPUs utilized
a\x2cb,7,4500000000,,cycles:G,2000000000,100.00,3.000,GHz
a\x2cb,7,1000000000,,cycles:H,2000000000,100.00,2.000,GHz
a\x2cb,7,250000000,,instructions:H,2000000000,100.00,0.25,insn per cycle
a\x2cb,7,8000,,kvm.exits,2000000000,100.00,2.000,K/sec elapsed
a\x2cb,7,2000,,kvm.io_exits,2000000000,100.00,25.00,of all exits
)");
}

// perf 6.1 printed this footer for runs of these lengths.
TEST(CountPrinter, ListsRuns) {
  const std::vector runs{table_of_counts({}, 352'000), table_of_counts({}, 1'065'000),
                         table_of_counts({}, 1'280'000)};
  EXPECT_EQ(printed_counts(mean_of_runs(runs), {.lists_runs = true}), R"(
 Performance counter stats for 'x' (3 runs):

          # Table of individual measurements:
          0.000352 (-0.000547) ################################
          0.001065 (+0.000166) ####
          0.001280 (+0.000381) ######

          # Final result:
          0.000899 +- 0.000280 seconds time elapsed  ( +- 31.20% )

)");
}

TEST(CountPrinter, MarksNumbersAsTheLocaleDoes) {
  const analysis::CountTable table =
      table_of_counts({time_row("task-clock", analysis::CountOrigin::Event, 1'234'567'890'000)});
  const std::string text = printed_counts(table, {.marks = {.thousands = ".", .point = ","}});
  EXPECT_NE(text.find("\n      1.234.567,89 msec task-clock"), std::string::npos) << text;
}

}  // namespace
}  // namespace kvmprof::output
