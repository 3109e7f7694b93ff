#include "kvmprof/cli/parse/options.h"

#include <array>

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"

namespace kvmprof::cli {
namespace {

class OptionsTest : public testing::Test {
 public:
  OptionsTest() {
    const auto into = [](std::string& target) {
      return [&target](std::string_view text) { target = "<" + std::string(text) + ">"; };
    };
    options.flag("-a,--all-cpus", "", all);
    options.flag("--children", "", children);
    options.flag("--no-pager", "", no_pager);
    options.value("-F,--freq", "N", "", frequency);
    options.value("-z,--compression-level", "N", "", into(level), Options::Value::Attached);
    options.value("-g,--call-graph", "STYLE", "", into(graph), Options::Value::Optional);
  }

  std::string refusal(const Arguments& arguments) const {
    try {
      options.parse(arguments);
    } catch (const UsageError& error) {
      return error.what();
    }
    return "accepted";
  }

  Options options;
  bool all = false;
  bool no_pager = true;
  std::optional<bool> children;
  std::string frequency, level, graph;
};

TEST_F(OptionsTest, TakesPerfsSpellings) {
  EXPECT_EQ(options.parse({"-aF99", "word", "--no-child", "--pager", "--", "-a"}),
            (Arguments{"word", "-a"}));
  EXPECT_TRUE(all);
  EXPECT_EQ(frequency, "99");
  EXPECT_EQ(children, false);
  EXPECT_FALSE(no_pager);
}

TEST_F(OptionsTest, TellsTheTwoKindsOfOptionalValueApart) {
  EXPECT_EQ(options.parse({"-g", "none", "-z", "sleep"}), Arguments{"sleep"});
  EXPECT_EQ(graph + level, "<none><>");
  options.parse({"-g", "-z3"});
  EXPECT_EQ(graph + level, "<><3>");
}

TEST_F(OptionsTest, ARefusedOptionTakesNoAbbreviationAway) {
  options.refuse("-x,--all-of-it", "why", "what");
  options.refuse("--child", "why", "what");
  options.parse({"--all", "--child"});
  EXPECT_TRUE(all);
  EXPECT_EQ(children, true);
  EXPECT_EQ(refusal({"--all-o"}), "there is no option --all-of-it: why\nwhat");
  EXPECT_EQ(refusal({"-ax"}), "there is no option -x: why\nwhat");
}

TEST_F(OptionsTest, LeavesACommandsOwnOptionsAlone) {
  options.stop_at_first_operand();
  EXPECT_EQ(options.parse({"-a", "ls", "-F"}), (Arguments{"ls", "-F"}));
}

TEST_F(OptionsTest, RefusesByName) {
  EXPECT_EQ(refusal({"--branch-any"}), "there is no option --branch-any");
  EXPECT_EQ(refusal({"-ab"}), "there is no option -b");
  EXPECT_EQ(refusal({"-F"}), "-F needs a value");
  EXPECT_EQ(refusal({"--children=3"}), "--children takes no value");
  EXPECT_EQ(refusal({"--c"}), "--c could mean --children or --compression-level or --call-graph");
}

TEST_F(OptionsTest, TakesAValueAsItStands) {
  for (const std::string value : {"-1", "-", "--", "-a", "", "[a,b]", "a,b", "'a b'", "{}", "=1"}) {
    for (const Arguments& words :
         {Arguments{"-F", value}, {"-aF", value}, {"--fr", value}, {"--freq=" + value}}) {
      frequency = "unset";
      EXPECT_EQ(options.parse(words), Arguments());
      EXPECT_EQ(frequency, value);
    }
  }
}

TEST_F(OptionsTest, LeavesOperandsWholeAndInOrder) {
  EXPECT_EQ(options.parse({"[a,b]", "-a", "-", "", "-g", "--", "--", "-5"}),
            (Arguments{"[a,b]", "-", "", "--", "-5"}));
  EXPECT_EQ(graph, "<>");
}

TEST_F(OptionsTest, CallsHandlersInTheOrderTypedAndOnceForEachUse) {
  std::string calls;
  options.flag("-x,--ex", "", [&](bool on) { calls += on ? "+" : "-"; });
  options.value("-y", "TEXT", "", [&](std::string_view text) { calls += text; });
  options.parse({"-y1", "-xx", "--no-ex", "-xy", "2", "-y1", "--ex"});
  EXPECT_EQ(calls, "1++-+21+");
}

TEST_F(OptionsTest, MakesParsingHelpAndCompletionFromOneTableOfChoices) {
  static constexpr auto kSizes = std::to_array<Choice<int>>({{"small", 1}, {"large", 9}});
  int size = 0;
  options.choice("--size", "", "one of {}", kSizes, size);
  options.parse({"--size", "large"});
  EXPECT_EQ(size, 9);
  EXPECT_EQ(refusal({"--si=lar"}), "--size: 'lar' is not a choice; choose from small, large");

  const Options::Option& option = options.table().back();
  EXPECT_EQ(option.value_name, "small|large");
  EXPECT_EQ(option.help, "one of small, large");
  EXPECT_EQ(option.completion, Completion::Choice);
  EXPECT_EQ(option.choices, (ChoiceNames{"small", "large"}));
}

}  // namespace
}  // namespace kvmprof::cli
