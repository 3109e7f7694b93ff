#include "kvmprof/cli/parse/usage.h"

#include <algorithm>
#include <set>

#include <gtest/gtest.h>

namespace kvmprof::cli {
namespace {

Options::Option option_of(std::string_view command, std::string_view name) {
  const std::vector<CommandInfo> commands = all_commands();
  for (const Options::Option& option :
       usage_of(*std::ranges::find(commands, command, &CommandInfo::name)).options) {
    if (option.names.back() == name) return option;
  }
  return {};
}

TEST(Usage, NoCommandHasANameTwice) {
  for (const CommandInfo& command : all_commands()) {
    std::set<std::string> names;
    for (const Options::Option& option : usage_of(command).options) {
      for (const std::string& name : option.names) {
        EXPECT_TRUE(names.insert(name).second) << command.name << " " << name;
      }
    }
  }
}

TEST(Usage, WhatLooksLikeAPathOrAVmIsCompletedAsOne) {
  for (const CommandInfo& command : all_commands()) {
    for (const Options::Option& option : usage_of(command).options) {
      for (const Placeholder& known : {kFileValue, kFolderValue, kVmValue}) {
        if (!option.value_name.ends_with(known.name)) continue;
        EXPECT_EQ(option.completion, known.completion) << command.name << " " << option.names[0];
      }
    }
  }
}

TEST(Usage, HasTheChoicesOfEachCommand) {
  EXPECT_EQ(option_of("export", "--format").choices,
            (ChoiceNames{"flamegraph", "folded", "pprof", "firefox"}));
  EXPECT_EQ(option_of("exits live", "--event").choices,
            (ChoiceNames{"vmexit", "mmio", "ioport", "msr"}));
  EXPECT_EQ(std::ranges::count(option_of("script", "--fields").choices, "guest_tid"), 1);
  EXPECT_EQ(std::ranges::count(option_of("report", "--call-graph").choices, "callee"), 1);
  EXPECT_EQ(option_synopsis(option_of("diff", "--color")), "--color[=always|never|auto]");
}

}  // namespace
}  // namespace kvmprof::cli
