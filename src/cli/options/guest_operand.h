// The guest that a `guest` command looks into: a running VM, or a dump of one.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kvmprof/cli/command.h"
#include "kvmprof/guest/kernel/linux_kernel.h"
#include "kvmprof/kvm/discover/vm.h"
#include "kvmprof/kvm/ram/memslots.h"

namespace kvmprof::cli {

struct OpenedGuest {
  std::shared_ptr<const guest::LinuxKernel> kernel;
  std::vector<guest::VcpuState> vcpus;  // only a dump has them
};

class GuestCommand : public Command {
 public:
  void declare(Options& options) override;
  // `operands` name the VM, unless there is a dump. Fails when no Linux kernel runs there.
  int run(const Arguments& operands, Context& context) override;

 protected:
  bool is_dump() const { return !dump_.empty(); }
  // Runs in a confined child process.
  virtual void print(const OpenedGuest& guest, TextBuffer& out, Diagnostics& diagnostics) const = 0;
  // Gets what that printed, in this process.
  virtual void show(std::string_view printed, Context& context) const { context.out.put(printed); }

 private:
  std::string dump_;
};

// Fails unless `operands` stand for one running VM.
kvm::Vm select_one_vm(const Arguments& operands);

using GuestPrinter = std::function<void(const OpenedGuest&, TextBuffer&, Diagnostics&)>;
// What `print` makes of a VM's kernel, in a confined child process. Throws Error.
std::string look_into(const kvm::Vm& vm, kvm::MemslotReader& memslots, Diagnostics& diagnostics,
                      const GuestPrinter& print);

}  // namespace kvmprof::cli
