#include <algorithm>
#include <array>

#include "kvmprof/base/choices.h"
#include "kvmprof/record/checkup/checkup.h"

#include "commands.h"

namespace kvmprof::cli {
namespace {

class CheckCommand : public Command {
 public:
  void declare(Options& options) override {
    options.value("--vm", kVmValue, "ask only whether these VMs, or all, can be recorded",
                  [this](std::string_view text) {
                    std::ranges::copy(kvm::parse_vm_list(text), std::back_inserter(vms_));
                  });
    options.repeatable();
  }

  int run(const Arguments& operands, Context& context) override {
    using record::Capability;
    constexpr std::array<std::string_view, 3> kAnswers{"yes", "no", "n/a"};
    const std::vector<Capability> capabilities = chosen(record::check_capabilities(), operands);
    for (const Capability& capability : capabilities) {
      context.out.print("{:<12}  {:<3}  {}\n", capability.name,
                        kAnswers.at(static_cast<size_t>(capability.answer)), capability.detail);
      for (const std::string& command : capability.commands) {
        context.out.print("{:19}$ {}\n", "", command);
      }
    }
    // Who asks for something by name wants to know whether it works, whatever stands in the way.
    const bool asked = !operands.empty() || !vms_.empty();
    const auto fails = [asked](const Capability& capability) {
      return asked ? capability.answer != Capability::Answer::Yes
                   : capability.answer == Capability::Answer::No;
    };
    return std::ranges::any_of(capabilities, fails) ? 1 : 0;
  }

 private:
  std::vector<record::Capability> chosen(std::vector<record::Capability> all,
                                         Arguments names) const {
    if (!vms_.empty()) {
      for (const kvm::Vm& vm : kvm::select_vms(vms_)) names.push_back(record::capability_name(vm));
    }
    if (names.empty()) return all;
    ChoiceNames known;
    for (const record::Capability& capability : all) known.push_back(capability.name);
    for (const std::string& name : names) {
      if (std::ranges::count(known, name) == 0) refuse_choice(name, known);
    }
    std::erase_if(all, [&](const record::Capability& capability) {
      return std::ranges::count(names, capability.name) == 0;
    });
    return all;
  }

  VmSelectors vms_;
};

}  // namespace

const CommandInfo kCheckCommand = {
    .name = "check",
    .operands = "[NAME...]",
    .summary = "Show what this machine and user can record, and the commands that grant the rest",
    .examples = "kvmprof check\nkvmprof check programs kernel\nsudo kvmprof check --vm web1",
    .make = make_command<CheckCommand>,
};

}  // namespace kvmprof::cli
