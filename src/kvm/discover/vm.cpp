#include "kvmprof/kvm/discover/vm.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include <fmt/core.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/process_maps.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/text.h"

#include "discover/vcpu_threads.h"
#include "discover/vmm_command_line.h"

namespace kvmprof::kvm {
namespace {

// A server may hold a million sockets. Beyond this many, its mappings are the quicker to search.
constexpr uint64_t kManyDescriptors = 256;

class Process {
 public:
  Process(int pid, const VmFolders& folders)
      : pid_(pid), folders_(folders), folder_(fmt::format("{}/{}/", folders.proc, pid)) {}

  std::optional<Vm> as_vm() {
    const ProcessStatus status(pid_, folders_.proc);
    // Kernel threads and zombies have no memory, and /proc also answers to the id of a thread.
    if (!status.has_mm()) return std::nullopt;
    if (status.number("Tgid") != static_cast<uint32_t>(pid_)) return std::nullopt;

    // Reading /proc/PID/exe takes the same rights as reading the links in /proc/PID/fd.
    errno = 0;
    const std::string executable = read_link(folder_ + "exe");
    denied_ = executable.empty() && errno == EACCES;
    if (denied_) return std::nullopt;

    const bool has_many = status.number("FDSize").value_or(0) > kManyDescriptors;
    if (has_many && !maps_a_vcpu()) return std::nullopt;
    const VcpuDescriptors descriptors = vcpu_descriptors();
    if (descriptors.empty()) return std::nullopt;

    std::string_view program = base_name(executable);
    consume_suffix(program, " (deleted)");
    Vm vm{.pid = pid_,
          .program = std::string(program),
          .vcpus = find_vcpu_threads(pid_, descriptors, folders_)};
    const auto is_run = [](const Vcpu& vcpu) { return vcpu.evidence > ThreadEvidence::ThreadName; };
    if (std::ranges::none_of(vm.vcpus, is_run) && inherited(descriptors)) return std::nullopt;
    identify_from_command_line(read("cmdline"), vm);
    return vm;
  }

  // SEV goes through /dev/sev. The private memory of SNP and TDX is a guest_memfd, which no VMM can
  // map.
  bool is_encrypted() const {
    const std::vector<int> fds = list_numbered_entries(folder_ + "fd");
    return ram_from_command_line(read("cmdline")).encrypted ||
           std::ranges::any_of(fds, [&](int fd) {
             const std::string link = read_link(fmt::format("{}fd/{}", folder_, fd));
             return link == "/dev/sev" || (link.find("[kvm-gmem]") != std::string::npos &&
                                           read("maps").find("[kvm-gmem]") == std::string::npos);
           });
  }

  // Whether as_vm() gave nothing for want of rights.
  bool denied() const { return denied_; }

 private:
  // An exec drops the vCPUs' mappings; a fork alone leaves the parent's descriptors in place.
  bool inherited(const VcpuDescriptors& descriptors) const {
    if (!maps_a_vcpu()) return true;
    const ProcessStat stat = parse_process_stat(read("stat"));
    return stat.forked_without_exec &&
           std::ranges::includes(Process(stat.parent, folders_).vcpu_descriptors(), descriptors);
  }

  bool maps_a_vcpu() const {
    return std::ranges::any_of(parse_process_maps(read("maps")), [](const ProcessMapping& mapping) {
      return mapping.path.starts_with(kVcpuInode);
    });
  }

  VcpuDescriptors vcpu_descriptors() const {
    VcpuDescriptors descriptors;
    for (const int fd : list_numbered_entries(folder_ + "fd")) {
      const std::string link = read_link(fmt::format("{}fd/{}", folder_, fd));
      if (!link.starts_with(kVcpuInode)) continue;
      if (const auto index = parse_integer<int>(link.substr(kVcpuInode.size()))) {
        descriptors.emplace(fd, *index);
      }
    }
    return descriptors;
  }

  std::string read(const char* file) const { return try_read_file(folder_ + file).value_or(""); }

  int pid_;
  const VmFolders& folders_;
  std::string folder_;
  bool denied_ = false;
};

std::string list_vms(const std::vector<Vm>& vms) {
  std::vector<std::string> labels;
  labels.reserve(vms.size());
  for (const Vm& vm : vms) {
    labels.push_back(
        fmt::format("{} (pid {})", printable(vm.name.empty() ? vm.program : vm.name), vm.pid));
  }
  return join(labels, ", ");
}

[[noreturn]] void fail_unknown(const std::string& name, const RunningVms& running) {
  const std::string blind_spot = running.uninspected > 0 ? "; " + running.blind_spot() : "";
  if (running.vms.empty()) {
    fail("no VM matches '{}': none was found running{}", printable(name), blind_spot);
  }
  fail("no VM matches '{}'; these are running: {}{}", printable(name), list_vms(running.vms),
       blind_spot);
}

}  // namespace

std::optional<Vm> describe_vm(int pid, const VmFolders& folders) {
  return Process(pid, folders).as_vm();
}

std::chrono::milliseconds guest_time_of(int pid, const VmFolders& folders) {
  const auto stat = try_read_file(fmt::format("{}/{}/stat", folders.proc, pid));
  const auto ticks = static_cast<int64_t>(parse_process_stat(stat.value_or("")).guest_ticks);
  return std::chrono::milliseconds(ticks * 1000 / sysconf(_SC_CLK_TCK));
}

bool is_encrypted(int pid, const VmFolders& folders) {
  return Process(pid, folders).is_encrypted();
}

RunningVms find_running_vms(const VmFolders& folders) {
  RunningVms running;
  for (const int pid : list_numbered_entries(folders.proc)) {
    Process process(pid, folders);
    if (auto vm = process.as_vm()) running.vms.push_back(std::move(*vm));
    if (process.denied()) ++running.uninspected;
  }
  return running;
}

std::string RunningVms::blind_spot() const {
  if (uninspected == 0) return "";
  return fmt::format("{} process{} of other users could not be inspected; {} to see their VMs",
                     uninspected, uninspected == 1 ? "" : "es",
                     geteuid() == 0 ? "even root needs CAP_SYS_PTRACE" : "run as root");
}

bool is_selected(const Vm& vm, const VmSelector& selector, const VmFolders& folders) {
  if (selector.selects(vm)) return true;
  const std::optional<int> number = parse_integer<int>(selector.text());
  return number && selector.text() == vm.vmid && !describe_vm(*number, folders);
}

VmSelectors parse_vm_list(std::string_view text, const VmFolders& folders) {
  const VmSelector whole(text);
  const std::vector<std::string_view> names = split(text, ',');
  if (names.empty() || text.find(',') == std::string_view::npos ||
      std::ranges::any_of(find_running_vms(folders).vms,
                          [&](const Vm& vm) { return is_selected(vm, whole, folders); })) {
    return {whole};
  }
  return {names.begin(), names.end()};
}

std::vector<Vm> select_vms(const VmSelectors& names, const VmFolders& folders) {
  const RunningVms running = find_running_vms(folders);
  std::set<int> pids;
  for (const VmSelector& name : names) {
    std::vector<Vm> matches = running.vms;
    std::erase_if(matches, [&](const Vm& vm) { return !is_selected(vm, name, folders); });
    if (!name.is_all() && matches.size() > 1) {
      fail("'{}' matches several VMs: {}; name one by its pid or uuid", printable(name.text()),
           list_vms(matches));
    }
    if (matches.empty()) fail_unknown(name.text(), running);
    for (const Vm& vm : matches) pids.insert(vm.pid);
  }
  std::vector<Vm> selected = running.vms;
  std::erase_if(selected, [&](const Vm& vm) { return !pids.contains(vm.pid); });
  return selected;
}

}  // namespace kvmprof::kvm
