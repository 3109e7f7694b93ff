// Keeps a guest's names from going stale. A reset does not clear RAM, so a kernel that opens may be
// one that stopped long ago.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/guest/modules/modules.h"

namespace kvmprof::guest {

// Whether this is the kernel that the guest runs now, also if the guest is idle, paused or a dump.
// Pass the registers where they are known.
bool kernel_runs(const LinuxKernel& kernel, std::span<const VcpuState> vcpus = {});
// The kernel that passes kernel_runs() in the dump at `path`. Throws Error if there is none.
std::shared_ptr<const LinuxKernel> find_dumped_kernel(
    const std::shared_ptr<const PhysicalMemory>& dump, std::span<const VcpuState> vcpus,
    std::string_view path);

// Each change happened at some time since the poll before.
struct KernelChanges {
  bool kernel_ended = false;  // or may have; all its modules are then in `gone`
  GuestModules gone;          // to be applied first: one that came may have the same address
  GuestModules came;
};

// What the host can tell of a guest's vCPUs without touching them.
struct VcpuSigns {
  // How long all of them have run so far.
  std::function<std::chrono::milliseconds()> guest_time;
  // Takes a few samples, which needs a moment.
  std::function<std::vector<GuestVirtual>()> sample_ips;
};

// Follows the kernels of one VM, one after the other. Keep it across reboots: it remembers the
// kernel that ended, whose remains may still pass kernel_runs().
class KernelWatch {
 public:
  explicit KernelWatch(Diagnostics& diagnostics);
  ~KernelWatch();

  // The test for a search: kernel_runs(), and not the remains of a kernel that ended.
  bool accepts(const LinuxKernel& kernel);
  // Starts on a kernel that was accepted. The next poll brings its modules.
  void follow(std::shared_ptr<const LinuxKernel> kernel);

  // Costs a few batched reads when nothing has changed. Samples are asked for only when the vCPUs
  // run and the kernel's clock does not, since a reset may leave no other trace.
  KernelChanges poll(const VcpuSigns& vcpus);

  // Null before follow() and after the kernel ended.
  std::shared_ptr<const LinuxKernel> kernel() const;
  const GuestModules& modules() const { return modules_; }

 private:
  class Boot;

  Diagnostics& diagnostics_;
  std::unique_ptr<Boot> running_;
  std::unique_ptr<Boot> ended_;
  GuestModules modules_;
};

}  // namespace kvmprof::guest
