#include <algorithm>

#include "kvmprof/base/text.h"
#include "kvmprof/kvm/vm.h"

#include "commands.h"

namespace kvmprof {
namespace {

std::string shown_name(const Vm& vm) { return vm.name.empty() ? "-" : printable(vm.name); }

void print_table(const std::vector<Vm>& vms, Output& out) {
  size_t name_width = std::string_view("NAME").size();
  size_t program_width = std::string_view("VMM").size();
  for (const Vm& vm : vms) {
    name_width = std::max(name_width, shown_name(vm).size());
    program_width = std::max(program_width, printable(vm.program).size());
  }
  const auto print_row = [&](std::string_view name, auto pid, std::string_view program,
                             auto vcpus) {
    out.print("{:<{}}  {:>7}  {:<{}}  {:>5}\n", name, name_width, pid, program, program_width,
              vcpus);
  };
  print_row("NAME", "PID", "VMM", "VCPUS");
  for (const Vm& vm : vms)
    print_row(shown_name(vm), vm.pid, printable(vm.program), vm.vcpus.size());
}

class GuestListCommand : public Command {
 public:
  void declare(Options& /*options*/) override {}

  int run(const Arguments& /*operands*/, Context& context) override {
    const RunningVms running = find_running_vms();
    print_table(running.vms, context.out);
    if (running.uninspected > 0) context.notes.add("{}", running.blind_spot());
    return 0;
  }
};

}  // namespace

const CommandInfo kGuestListCommand = {
    .name = "guest list",
    .summary = "Show the running VMs: name, pid, VMM and vCPUs",
    .examples = "sudo kvmprof guest list",
    .make = make_command<GuestListCommand>,
};

}  // namespace kvmprof
