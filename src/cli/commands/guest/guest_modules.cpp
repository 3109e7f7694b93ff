#include "kvmprof/guest/modules/modules.h"

#include "commands.h"
#include "options/guest_operand.h"

namespace kvmprof::cli {
namespace {

class GuestModulesCommand : public GuestCommand {
  void print(const OpenedGuest& opened, TextBuffer& out, Diagnostics& diagnostics) const override {
    out.put(guest::guest_proc_modules(*opened.kernel, diagnostics));
  }
};

}  // namespace

const CommandInfo kGuestModulesCommand = {
    .name = "guest modules",
    .operands = kVmValue,
    .summary = "Print a guest's /proc/modules, read from its memory",
    .examples = "sudo kvmprof guest modules web1\nkvmprof guest modules --dump web1.core",
    .paged = true,
    .make = make_command<GuestModulesCommand>,
};

}  // namespace kvmprof::cli
