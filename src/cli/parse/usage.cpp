#include "kvmprof/cli/parse/usage.h"

#include "kvmprof/base/text.h"

#include "options/common_options.h"

namespace kvmprof::cli {
namespace {

constexpr CommandInfo kProgram = {
    .operands = "COMMAND [ARGUMENTS]",
    .summary = "A perf-compatible profiler for KVM hosts and their guests",
    .examples =
        "sudo kvmprof record --vm web1 -g -- sleep 10\n"
        "kvmprof report\n"
        "kvmprof help record",
};

Usage describe(const CommandInfo& command, const Options& options) {
  Usage usage{command, {options.table().begin(), options.table().end()}};
  for (Options::Option& option : usage.options) {
    option.apply = nullptr;
    option.negate = nullptr;
  }
  return usage;
}

}  // namespace

Usage program_usage() {
  Options options;
  CommonOptions common;
  common.declare_global(options);
  return describe(kProgram, options);
}

Usage usage_of(const CommandInfo& command) {
  Options options;
  const std::unique_ptr<Command> instance = command.make();
  instance->declare(options);
  CommonOptions common;
  common.declare_for(command, options);
  return describe(command, options);
}

std::string option_synopsis(const Options::Option& option) {
  std::string synopsis = join(option.names, ", ");
  switch (option.value) {
    case Options::Value::None:
      return synopsis;
    case Options::Value::Required:
      return fmt::format("{} {}", synopsis, option.value_name);
    case Options::Value::Attached:
      return fmt::format("{}[={}]", synopsis, option.value_name);
    case Options::Value::Optional:
      return fmt::format("{} [{}]", synopsis, option.value_name);
  }
  return synopsis;
}

}  // namespace kvmprof::cli
