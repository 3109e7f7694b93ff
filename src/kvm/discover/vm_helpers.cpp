#include "kvmprof/kvm/discover/vm_helpers.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/vm_helper_name.h"

#include "discover/vcpu_threads.h"

namespace kvmprof::kvm {
namespace {

class HelperSearch {
 public:
  explicit HelperSearch(const VmFolders& folders) : folders_(folders) {}

  ProcessStat stat_of(int tid) const { return parse_process_stat(read(tid, "stat")); }
  std::optional<VmHelperName> helper_name_of(int pid) const {
    return parse_vm_helper_name(trim(read(pid, "comm")));
  }

  VmHelpers run() {
    std::vector<std::pair<Process, VmHelperName>> helpers;
    for (const int pid : list_numbered_entries(folders_.proc)) {
      const ProcessStat stat = stat_of(pid);
      if (!stat.is_kernel_thread) {
        programs_.push_back({pid, stat.start_ticks});
      } else if (const auto name = helper_name_of(pid)) {
        helpers.push_back({{pid, stat.start_ticks}, *name});
      }
    }
    std::ranges::stable_sort(helpers, {}, [](const auto& it) { return it.first.start; });
    VmHelpers found;
    for (const auto& [helper, name] : helpers) {
      const bool is_named = name.means == VmHelperName::Number::Thread;
      if (const auto vmm = is_named ? process_of(name.number, helper) : only_fit(helper, name))
        found[*vmm].push_back(helper.pid);
    }
    return found;
  }

 private:
  struct Process {
    int pid;
    uint64_t start;
    std::optional<int32_t> own_pid;  // in its namespace; read when first needed
    std::optional<bool> has_vm;
  };

  std::string read(int tid, std::string_view file) const {
    return try_read_file(fmt::format("{}/{}/{}", folders_.proc, tid, file)).value_or("");
  }

  // A thread that is younger than the helper only has the number of the one that set it up.
  std::optional<int> process_of(int tid, const Process& helper) const {
    const auto pid = ProcessStatus(tid, folders_.proc).number("Tgid");
    if (!pid) return std::nullopt;
    const std::string stat = read(static_cast<int>(*pid), fmt::format("task/{}/stat", tid));
    if (parse_process_stat(stat).start_ticks > helper.start) return std::nullopt;
    return static_cast<int>(*pid);
  }

  // VMMs in containers may all have the same pid there. But a VM has one helper of each such kind,
  // so with the helpers taken from the oldest on, mostly one older VMM is left.
  std::optional<int> only_fit(const Process& helper, const VmHelperName& name) {
    const bool has_number = name.means == VmHelperName::Number::OwnVmmPid;
    std::vector<int> fits;
    for (Process& program : programs_) {
      if (program.start > helper.start) continue;
      if ((has_number && own_pid_of(program) != name.number) || !has_vm(program)) continue;
      // KVM puts the recovery's thread into the cgroups of the thread that made the VM.
      if (has_number || read(program.pid, "cgroup") == read(helper.pid, "cgroup"))
        fits.push_back(program.pid);
    }
    if (fits.size() > 1)
      std::erase_if(fits, [&](int pid) { return served_.contains({name.means, pid}); });
    if (fits.size() != 1) return std::nullopt;
    served_.emplace(name.means, fits.front());
    return fits.front();
  }

  int32_t own_pid_of(Process& program) const {
    if (!program.own_pid) {
      const std::string status = read(program.pid, "status");
      program.own_pid = program.pid;
      for (std::string_view pids = trim(field_of(status, "NSpid")); !pids.empty();)
        program.own_pid = parse_integer<int32_t>(take_word(pids)).value_or(0);
    }
    return *program.own_pid;
  }

  // Helpers start before the first vCPU does, so the VM's own descriptor has to do.
  bool has_vm(Process& program) const {
    if (!program.has_vm) {
      const std::string folder = fmt::format("{}/{}/fd", folders_.proc, program.pid);
      program.has_vm = std::ranges::any_of(list_numbered_entries(folder), [&](int fd) {
        return read_link(fmt::format("{}/{}", folder, fd)) == "anon_inode:kvm-vm";
      });
    }
    return *program.has_vm;
  }

  const VmFolders& folders_;
  std::vector<Process> programs_;
  std::set<std::pair<VmHelperName::Number, int>> served_;
};

}  // namespace

bool is_kernel_thread(int pid, const VmFolders& folders) {
  return HelperSearch(folders).stat_of(pid).is_kernel_thread;
}

bool is_vm_helper(int pid, const VmFolders& folders) {
  return HelperSearch(folders).helper_name_of(pid) && is_kernel_thread(pid, folders);
}

VmHelpers find_vm_helpers(const VmFolders& folders) { return HelperSearch(folders).run(); }

std::vector<int> helpers_of(const std::vector<Vm>& vms, const VmHelpers& helpers) {
  std::vector<int> pids;
  for (const Vm& vm : vms) {
    const auto found = helpers.find(vm.pid);
    if (found != helpers.end()) pids.insert(pids.end(), found->second.begin(), found->second.end());
  }
  return pids;
}

}  // namespace kvmprof::kvm
