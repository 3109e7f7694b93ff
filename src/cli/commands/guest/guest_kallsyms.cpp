#include <string>

#include "kvmprof/guest/modules/modules.h"

#include "commands.h"
#include "options/guest_operand.h"

namespace kvmprof::cli {
namespace {

class GuestKallsymsCommand : public GuestCommand {
  void print(const OpenedGuest& opened, TextBuffer& out, Diagnostics& diagnostics) const override {
    const auto& kernel = opened.kernel;
    std::string lines;
    guest::append_kallsyms(kernel->symbols.unpack(), kernel->word_size, "", /*only_text=*/false,
                           lines);
    for (const auto& module : guest::read_guest_modules(*kernel, diagnostics)) {
      guest::append_kallsyms(module->symbols, kernel->word_size, module->name, /*only_text=*/false,
                             lines);
    }
    out.put(lines);
  }
};

}  // namespace

const CommandInfo kGuestKallsymsCommand = {
    .name = "guest kallsyms",
    .operands = kVmValue,
    .summary = "Print a guest's /proc/kallsyms, read from its memory",
    .examples = "sudo kvmprof guest kallsyms web1\nkvmprof guest kallsyms --dump web1.core",
    .paged = true,
    .make = make_command<GuestKallsymsCommand>,
};

}  // namespace kvmprof::cli
