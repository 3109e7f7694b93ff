#include <algorithm>
#include <array>

#include "kvmprof/record/checkup/checkup.h"

#include "commands.h"

namespace kvmprof::cli {
namespace {

class CheckCommand : public Command {
 public:
  void declare(Options& /*options*/) override {}

  int run(const Arguments& /*operands*/, Context& context) override {
    constexpr std::array<std::string_view, 3> kAnswers{"yes", "no", "n/a"};
    const std::vector<record::Capability> capabilities = record::check_abilities();
    for (const record::Capability& capability : capabilities) {
      context.out.print("{:<12}  {:<3}  {}\n", capability.name,
                        kAnswers.at(static_cast<size_t>(capability.answer)), capability.detail);
      for (const std::string& command : capability.commands) {
        context.out.print("{:19}$ {}\n", "", command);
      }
    }
    using record::Capability;
    return std::ranges::count(capabilities, Capability::Answer::No, &Capability::answer) > 0 ? 1
                                                                                             : 0;
  }
};

}  // namespace

const CommandInfo kCheckCommand = {
    .name = "check",
    .summary = "Show what this machine and user can record, and the commands that grant the rest",
    .examples = "kvmprof check\nsudo kvmprof check",
    .make = make_command<CheckCommand>,
};

}  // namespace kvmprof::cli
