#include <algorithm>
#include <array>

#include "kvmprof/base/choices.h"
#include "kvmprof/output/json/json_writer.h"
#include "kvmprof/record/checkup/checkup.h"

#include "commands.h"
#include "options/common_options.h"

namespace kvmprof::cli {
namespace {

void print_capabilities(const std::vector<record::Capability>& capabilities, Output& out) {
  constexpr std::array<std::string_view, 3> kAnswers{"yes", "no", "n/a"};
  for (const record::Capability& capability : capabilities) {
    out.print("{:<12}  {:<3}  {}\n", capability.name,
              kAnswers.at(static_cast<size_t>(capability.answer)), capability.detail);
    for (const std::string& command : capability.commands) out.print("{:19}$ {}\n", "", command);
  }
}

void print_capabilities_as_json(const std::vector<record::Capability>& capabilities, bool passes,
                                Output& out) {
  constexpr std::array<std::string_view, 3> kAnswers{"yes", "no", "unavailable"};
  output::JsonWriter json(out);
  json.object([&] {
    json.key("ok").value(passes);
    json.key("checks").objects(capabilities, [&](const record::Capability& capability) {
      json.key("name").value(capability.name);
      json.key("answer").value(kAnswers.at(static_cast<size_t>(capability.answer)));
      json.key("detail").value(capability.detail);
      json.key("commands").values(capability.commands);
    });
  });
}

class CheckCommand : public Command {
 public:
  void declare(Options& options) override {
    options.value("--vm", kVmValue, "ask only whether these VMs, or all, can be recorded",
                  [this](std::string_view text) {
                    std::ranges::copy(kvm::parse_vm_list(text), std::back_inserter(vms_));
                  });
    options.repeatable();
    declare_json(options, as_json_);
  }

  bool prints_json() const override { return as_json_; }

  int run(const Arguments& operands, Context& context) override {
    using record::Capability;
    const std::vector<Capability> capabilities = chosen(record::check_capabilities(), operands);
    // Who asks for something by name wants to know whether it works, whatever stands in the way.
    const bool asked = !operands.empty() || !vms_.empty();
    const auto fails = [asked](const Capability& capability) {
      return asked ? capability.answer != Capability::Answer::Yes
                   : capability.answer == Capability::Answer::No;
    };
    const bool passes = std::ranges::none_of(capabilities, fails);
    as_json_ ? print_capabilities_as_json(capabilities, passes, context.out)
             : print_capabilities(capabilities, context.out);
    return passes ? 0 : 1;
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
  bool as_json_ = false;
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
