// The guest that a `guest` command looks into: a running VM, or a dump of one.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kvmprof/cli/command.h"
#include "kvmprof/guest/kernel/linux_kernel.h"
#include "kvmprof/kvm/discover/vm.h"

namespace kvmprof::cli {

struct OpenedGuest {
  std::shared_ptr<const guest::LinuxKernel> kernel;
  std::vector<guest::VcpuState> vcpus;  // only a dump has them
};

class GuestCommand : public Command {
 public:
  void declare(Options& options) override;

 protected:
  bool is_dump() const { return !dump_.empty(); }

  // `operands` name the VM, unless there is a dump. Fails when no Linux kernel runs there.
  OpenedGuest open(const Arguments& operands) const;

 private:
  std::string dump_;
};

// Throws an Error that names the VM.
std::shared_ptr<const guest::LinuxKernel> open_running_kernel(const kvm::Vm& vm);

}  // namespace kvmprof::cli
