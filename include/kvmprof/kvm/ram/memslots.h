// KVM's own record of where a guest's RAM lies in its VMM. No ioctl lists it, so it is read from
// the host's kernel.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/address.h"

namespace kvmprof::kvm {

struct Memslot {
  Range<GuestPhysical> guest;
  VmmAddress vmm;
  bool doubtful = false;  // inferred, perhaps the VMM's own memory, and so not to be read

  Range<VmmAddress> in_vmm() const { return {vmm, vmm + guest.size()}; }
  bool operator==(const Memslot&) const = default;
};

// Those of one VM.
struct KvmMemslots {
  static constexpr size_t kMost = 1024;

  std::vector<Memslot> writable;  // by rising guest address
  bool is_confidential = false;   // by the type that the VMM asked for

  bool operator==(const KvmMemslots&) const = default;
};

struct HostKernelFiles {
  std::string memory = "/proc/kcore";
  std::string symbols = "/proc/kallsyms";
  std::string types = "/sys/kernel/btf";
  std::string module_address = "/sys/module/kvm/sections/.gnu.linkonce.this_module";
};

// Can read all of the host kernel's memory, so a process that parses a guest's must not have one.
// It takes no lock, but reads again when a VM's memslots changed meanwhile.
class MemslotReader {
 public:
  explicit MemslotReader(const HostKernelFiles& files = {});
  ~MemslotReader();

  // Why this host or user allows no reading; empty when it does.
  const std::string& obstacle() const { return obstacle_; }
  // Nothing when there is an obstacle, or the process has not exactly one VM. Costs three small
  // reads when nothing has changed since the last call for this process.
  std::optional<KvmMemslots> read(int vmm);
  void forget(int vmm);

 private:
  class HostKernel;

  std::unique_ptr<HostKernel> kernel_;
  std::string obstacle_;
};

}  // namespace kvmprof::kvm
