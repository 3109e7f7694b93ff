#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/kvm/discover/vm.h"
#include "kvmprof/output/json/json_writer.h"

#include "commands.h"
#include "options/common_options.h"
#include "options/guest_operand.h"

namespace kvmprof::cli {
namespace {

std::string shown_name(const kvm::Vm& vm) { return vm.name.empty() ? "-" : printable(vm.name); }

// `releases` is empty, or has one for each VM.
void print_table(const std::vector<kvm::Vm>& vms, const std::vector<std::string>& releases,
                 Output& out) {
  size_t name_width = std::string_view("NAME").size();
  size_t program_width = std::string_view("VMM").size();
  for (const kvm::Vm& vm : vms) {
    name_width = std::max(name_width, shown_name(vm).size());
    program_width = std::max(program_width, printable(vm.program).size());
  }
  const auto print_row = [&](std::string_view name, auto pid, std::string_view program, auto vcpus,
                             std::string_view release) {
    out.print("{:<{}}  {:>7}  {:<{}}  {:>5}{}{}\n", name, name_width, pid, program, program_width,
              vcpus, releases.empty() ? "" : "  ", release);
  };
  print_row("NAME", "PID", "VMM", "VCPUS", releases.empty() ? "" : "KERNEL");
  for (size_t i = 0; i < vms.size(); ++i) {
    print_row(shown_name(vms[i]), vms[i].pid, printable(vms[i].program), vms[i].vcpus.size(),
              releases.empty()      ? ""
              : releases[i].empty() ? "-"
                                    : printable(releases[i]));
  }
}

void print_vms_as_json(const kvm::RunningVms& running, const std::vector<std::string>& releases,
                       Output& out) {
  output::JsonWriter json(out);
  const auto write_vcpu = [&](const kvm::Vcpu& vcpu) {
    json.key("vcpu").value(vcpu.index);
    json.key("tid").value_if(vcpu.tid != 0, vcpu.tid);
  };
  size_t index = 0;
  const auto write_vm = [&](const kvm::Vm& vm) {
    json.key("name").name(vm.name);
    json.key("uuid").name(vm.uuid);
    json.key("pid").value(vm.pid);
    json.key("vmm").name(vm.program);
    json.key("vcpus").objects(vm.vcpus, write_vcpu, output::JsonWriter::Spread::OneLine);
    json.key("kernel_release").name(releases.empty() ? "" : releases[index++]);
  };
  json.object([&] {
    json.key("vms").objects(running.vms, write_vm);
    json.key("uninspected_processes").value(running.uninspected);
  });
}

// Empty when it is unknown.
std::string kernel_release_of(const kvm::Vm& vm, kvm::MemslotReader& memslots, Context& context) {
  try {
    return look_into(vm, memslots, context.diagnostics,
                     [](const OpenedGuest& guest, TextBuffer& out, Diagnostics&) {
                       out.put(guest.kernel->release);
                     });
  } catch (const Error& error) {
    context.messages.note("{}", error.what());
    return {};
  }
}

class GuestListCommand : public Command {
 public:
  void declare(Options& options) override {
    options.value("--vm", kVmValue,
                  "show only these VMs, or all, with the kernel release from their memory",
                  [this](std::string_view text) {
                    std::ranges::copy(kvm::parse_vm_list(text), std::back_inserter(names_));
                  });
    options.repeatable();
    declare_json(options, as_json_);
  }

  bool prints_json() const override { return as_json_; }

  int run(const Arguments& /*operands*/, Context& context) override {
    kvm::RunningVms running = kvm::find_running_vms();
    std::vector<std::string> releases;
    if (!names_.empty()) {
      running.vms = kvm::select_vms(names_);
      kvm::MemslotReader memslots;
      for (const kvm::Vm& vm : running.vms)
        releases.push_back(kernel_release_of(vm, memslots, context));
    }
    as_json_ ? print_vms_as_json(running, releases, context.out)
             : print_table(running.vms, releases, context.out);
    if (running.uninspected > 0) context.messages.note("{}", running.blind_spot());
    return 0;
  }

 private:
  VmSelectors names_;
  bool as_json_ = false;
};

}  // namespace

const CommandInfo kGuestListCommand = {
    .name = "guest list",
    .summary = "Show the running VMs: name, pid, VMM and vCPUs",
    .examples = "sudo kvmprof guest list\nsudo kvmprof guest list --vm all",
    .make = make_command<GuestListCommand>,
};

}  // namespace kvmprof::cli
