#include "kvmprof/output/script/script_printer.h"

#include <gtest/gtest.h>

#include "kvmprof/output/script/script_excerpt.h"

#include "fake_samples.h"

namespace kvmprof::output {
namespace {

ScriptSettings script_with(std::string_view fields, bool stacks) {
  ScriptSettings settings{.stacks = stacks};
  settings.fields.parse(fields);
  return settings;
}

std::string script_of(FakeSamples& samples, const ScriptSettings& settings,
                      const analysis::FilterSettings& selection = {}) {
  analysis::Filter filter(selection, samples.store());
  TextBuffer out;
  analysis::NameCoverage printed;
  samples.run(*make_script_printer(samples.store(), filter, settings, out, printed));
  return std::string(out.text());
}

TEST(ScriptPrinter, PrintsAStackBelowItsSampleAsPerfDoes) {
  FakeSamples samples;
  samples.add({.stack = {"libc.so!read", "main"}, .cpu = 3, .period = 250, .offset = 0x1f});
  EXPECT_EQ(
      script_of(samples, script_with("comm,tid,cpu,time,period,event,ip,sym,symoff,dso", true)),
      "app    10 [003]     1.000000:        250 cycles: \n"
      "\t             11f read+0x1f (libc.so)\n"
      "\t             100 main+0x0 (app)\n\n");
}

TEST(ScriptPrinter, PrintsAStackAlikeWhateverCameBefore) {
  const std::vector<std::vector<std::string>> stacks = {{"a", "b", "main"},
                                                        {"c", "b", "main"},
                                                        {"b", "main"},
                                                        {"a", "b", "main"},
                                                        {"d", "a", "c", "b", "main"},
                                                        {"other"},
                                                        {"e", "c", "b", "main"},
                                                        {"a", "b", "main"}};
  for (const std::string stop : {"", "b", "c"}) {
    ScriptSettings settings = script_with("ip,sym", true);
    if (!stop.empty()) settings.stop_symbols = {stop};
    FakeSamples samples;
    std::string expected;
    for (const std::vector<std::string>& stack : stacks) {
      samples.add({.stack = stack});
      for (const std::string& name : stack) {
        expected += name;
        if (name == stop) break;
      }
    }
    std::string names = script_of(samples, settings);
    std::erase_if(names, [](char c) { return c < 'a'; });
    EXPECT_EQ(names, expected);
  }
}

TEST(ScriptPrinter, ShowsTheGuestAndLeavesOutWhatIsNotSelected) {
  FakeSamples samples;
  samples.add({}).add({.stack = {"nginx!"}, .vm = "web1", .vcpu = 2, .guest_pid = 40});
  const ScriptSettings settings = script_with("vm,vcpu,guest_pid,ip,sym", false);
  const std::string host = "      [host]   -     -               100 main\n";
  const std::string guest = "        web1   2    40               100 [unknown]\n";
  EXPECT_EQ(script_of(samples, settings), host + guest);
  EXPECT_EQ(script_of(samples, settings, {.host = false}), guest);
}

TEST(ScriptExcerpt, KeepsWhatIsNearTheFocus) {
  FakeSamples samples;
  samples.add({}, 1000);
  const ScriptExcerpt excerpt =
      read_script_excerpt(samples, {}, script_with("time", false), 1'500'000'000, 500);
  EXPECT_EQ(excerpt.lines.at(excerpt.focus), "    1.500000: ");
  EXPECT_TRUE(excerpt.starts_late && excerpt.ends_early);
  EXPECT_LT(excerpt.lines.size(), 100U);
}

}  // namespace
}  // namespace kvmprof::output
