#include <string>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/guest/x86/linux/stack_walker.h"
#include "kvmprof/ksyms/parse/kallsyms.h"

#include "commands.h"
#include "messages.h"
#include "options/guest_operand.h"
#include "options/recording/recording_options.h"

namespace kvmprof::cli {
namespace {

constexpr size_t kMaxFrames = 1024;

// Prints as `script` does.
class FramePrinter {
 public:
  FramePrinter(const guest::LinuxKernel& kernel, const guest::GuestModules& modules, Output& out)
      : kernel_(kernel), modules_(modules), out_(out), kernel_names_(names_of(kernel.symbols)) {}

  void print_kernel_frame(GuestVirtual address) {
    if (kernel_.text.contains(address)) {
      print(address.value, kernel_names_, "guest.kernel.kallsyms");
      return;
    }
    for (const auto& module : modules_) {
      if (!module->text.contains(address) && !module->init_text.contains(address)) continue;
      print(address.value, names_of(module->symbols), module->name);
      return;
    }
    print_nameless_frame(address.value);
  }

  void print_nameless_frame(uint64_t address) { print(address, {}, "unknown"); }

 private:
  symbols::PlacedSymbols names_of(std::span<const guest::GuestSymbol> symbols) const {
    std::string lines;
    guest::append_kallsyms(symbols, kernel_.word_size, "", /*only_text=*/true, lines);
    return ksyms::read_kallsyms_symbols(std::move(lines));
  }

  void print(uint64_t address, const symbols::PlacedSymbols& names, std::string_view owner) {
    const uint64_t place = address - names.shift;
    out_.print("\t{:16x} ", address);
    if (const symbols::Symbol* const symbol = names.table ? names.table->find(place) : nullptr) {
      out_.print("{}+{:#x}", printable(symbol->name()), place - symbol->start());
    } else {
      out_.put("[unknown]");
    }
    out_.print(" ([{}])\n", printable(owner));
  }

  const guest::LinuxKernel& kernel_;
  const guest::GuestModules& modules_;
  Output& out_;
  symbols::PlacedSymbols kernel_names_;
};

class GuestStacksCommand : public Command {
 public:
  void declare(Options& options) override {
    guest_.declare(options);
    declare_guest_unwind(options, choice_);
  }

  int run(const Arguments& operands, Context& context) override {
    if (!operands.empty() || !guest_.is_dump()) {
      fail_usage("give --dump FILE; for the stacks of a running VM use record --vm VM -g");
    }
    const auto [kernel, vcpus] = guest_.open(operands);
    if (vcpus.empty()) fail("the dump has no registers; write it with QEMU's dump-guest-memory");
    const guest::GuestModules modules = guest::read_guest_modules(*kernel, context.diagnostics);
    const auto plan =
        std::make_shared<guest::GuestUnwindPlan>(kernel->memory, kernel, modules, choice_);
    if (plan->method() == guest::GuestUnwind::Scan) {
      context.messages.note(
          "these stacks are guesses: they were found by scanning, and may hold stale callers");
    }

    FramePrinter printer(*kernel, modules, context.out);
    guest::GuestStackWalker walker;
    guest::GuestStack stack;
    for (size_t index = 0; index < vcpus.size(); ++index) {
      walker.walk({.stacks = plan}, vcpus[index], kMaxFrames, stack);
      if (stack.kernel.empty() && stack.user.empty()) {
        context.messages.note("vCPU {} has no stack: it was offline or ran a nested guest", index);
      }
      context.out.print("vCPU {}:\n", index);
      for (const uint64_t address : stack.kernel) printer.print_kernel_frame(GuestVirtual(address));
      for (const uint64_t address : stack.user) printer.print_nameless_frame(address);
      context.out.put('\n');
    }
    return 0;
  }

 private:
  GuestOperand guest_;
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
