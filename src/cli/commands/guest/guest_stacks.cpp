#include <string>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/guest/guest_counters.h"
#include "kvmprof/guest/x86/linux/stack_walker.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/output/script/dump_frames.h"

#include "commands.h"
#include "options/guest_operand.h"
#include "options/recording/recording_options.h"

namespace kvmprof::cli {
namespace {

constexpr size_t kMaxFrames = 1024;

std::vector<output::DumpedCode> code_of(const guest::LinuxKernel& kernel,
                                        const guest::GuestModules& modules) {
  const auto names_of = [&](const std::vector<guest::GuestSymbol>& symbols) {
    std::string lines;
    guest::append_kallsyms(symbols, kernel.word_size, "", /*only_text=*/true, lines);
    return ksyms::read_kallsyms_symbols(std::move(lines));
  };
  std::vector<output::DumpedCode> code = {{"guest.kernel.kallsyms", kernel.text,
                                           Range<GuestVirtual>(),
                                           names_of(kernel.symbols.unpack())}};
  for (const auto& module : modules)
    code.push_back({module->name, module->text, module->init_text, names_of(module->symbols)});
  return code;
}

class GuestStacksCommand : public GuestCommand {
 public:
  void declare(Options& options) override {
    GuestCommand::declare(options);
    declare_guest_unwind(options, choice_);
  }

  int run(const Arguments& operands, Context& context) override {
    if (!operands.empty() || !is_dump()) {
      fail_usage("give --dump FILE; for the stacks of a running VM use record --vm VM -g");
    }
    return GuestCommand::run(operands, context);
  }

 private:
  void print(const OpenedGuest& opened, TextBuffer& out, Diagnostics& diagnostics) const override {
    const auto& [kernel, vcpus] = opened;
    if (vcpus.empty()) fail("the dump has no registers; write it with QEMU's dump-guest-memory");
    const guest::GuestModules modules = guest::read_guest_modules(*kernel, diagnostics);
    const auto plan =
        std::make_shared<guest::GuestUnwindPlan>(kernel->memory, kernel, modules, choice_);
    if (plan->method() == guest::GuestUnwind::Scan) diagnostics.count(guest::kDumpedStacksGuessed);

    const std::vector<output::DumpedCode> code = code_of(*kernel, modules);
    guest::GuestStackWalker walker;
    guest::GuestStack stack;
    for (size_t index = 0; index < vcpus.size(); ++index) {
      walker.walk({.stacks = plan}, vcpus[index], kMaxFrames, stack);
      if (stack.kernel.empty() && stack.user.empty()) {
        diagnostics.count(guest::kDumpedVcpuWithoutStack, index);
      }
      out.print("vCPU {}:\n", index);
      output::print_dump_frames(stack.kernel, code, out);
      output::print_dump_frames(stack.user, {}, out);
      out.put('\n');
    }
  }

  guest::GuestUnwind choice_ = guest::GuestUnwind::Auto;
};

}  // namespace

const CommandInfo kGuestStacksCommand = {
    .name = "guest stacks",
    .operands = "--dump FILE",
    .summary = "Print the call stack of each vCPU in a guest's memory dump",
    .examples = "kvmprof guest stacks --dump web1.core",
    .paged = true,
    .make = make_command<GuestStacksCommand>,
};

}  // namespace kvmprof::cli
