// Finds running VMs. The search reads what the kernel says of them, and never touches a VMM.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/vm_name.h"

namespace kvmprof::kvm {

// How a vCPU's thread was told from the VMM's other threads, from weakest to strongest.
enum class ThreadEvidence : uint8_t {
  None,
  ThreadName,  // a convention that the VMM need not keep
  GuestTime,   // of the threads that ran a guest, it was the only one left for the only vCPU left
  Debugfs,     // KVM says that it was the last to run this vCPU
  KvmRun,      // the thread was seen in the ioctl
};

struct Vcpu {
  int index = 0;  // KVM's id for it, as in its tracepoints
  int fd = -1;    // in the VMM
  int tid = 0;    // zero when unknown
  ThreadEvidence evidence = ThreadEvidence::None;
};

// A VM's strings are the VMM's own choice, so they need printable().
struct Vm {
  int pid = 0;
  std::string name;  // empty when it has none
  std::string uuid;
  std::string vmid;         // Proxmox's number for it
  std::string program;      // such as "qemu-system-x86_64"
  std::vector<Vcpu> vcpus;  // by rising index; a VMM that has none yet is no VM
};

struct RunningVms {
  std::vector<Vm> vms;     // by rising pid
  size_t uninspected = 0;  // processes whose descriptors this user may not see

  // A sentence on those processes, or an empty one.
  std::string blind_spot() const;
};

struct VmFolders {
  std::string proc = "/proc";
  std::string kvm_debugfs = "/sys/kernel/debug/kvm";
};

// Nothing when the process is gone, is no VMM, or may not be inspected.
std::optional<Vm> describe_vm(int pid, const VmFolders& folders = {});

// How long all its vCPUs have run guest code. Zero when the process is gone.
std::chrono::milliseconds guest_time_of(int pid, const VmFolders& folders = {});

// Whether the VMM's command line or its descriptors show that its guest is a confidential one.
bool is_encrypted(int pid, const VmFolders& folders = {});

RunningVms find_running_vms(const VmFolders& folders = {});

// Also by its VMID, unless that is the pid of a VMM.
bool is_selected(const Vm& vm, const VmSelector& selector, const VmFolders& folders = {});

// "a,b" is two VMs, unless it is the name of one that runs.
VmSelectors parse_vm_list(std::string_view text, const VmFolders& folders = {});

// The VMs that `names` stand for, each once: a name, a uuid, a pid, a VMID or "all". Fails, listing
// the running VMs, when one of them means none or several.
std::vector<Vm> select_vms(const VmSelectors& names, const VmFolders& folders = {});

}  // namespace kvmprof::kvm
