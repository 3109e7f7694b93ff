#include "discover/vcpu_threads.h"

#include <linux/kvm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>
#include <set>

#include <fmt/core.h>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/kvm/ptrace/vcpu_tracer.h"

namespace kvmprof::kvm {
namespace {

// "16 0xc 0xae80 ..." for a thread that sleeps in the ioctl. One that is on a CPU shows "running".
std::optional<int> descriptor_in_kvm_run(std::string_view syscall) {
  // A worker that KVM starts within the ioctl, such as kvm-nx-lpage-recovery, shows that call for
  // ever, but with no stack pointer and no instruction pointer.
  if (trim(syscall).ends_with(" 0x0 0x0")) return std::nullopt;
  const auto number = parse_integer<int>(take_word(syscall));
  const auto fd = parse_hex(take_word(syscall));
  const auto request = parse_hex(take_word(syscall));
  if (number != SYS_ioctl || !fd || !request || static_cast<uint32_t>(*request) != KVM_RUN) {
    return std::nullopt;
  }
  return static_cast<int>(*fd);
}

// Each step looks only at the vCPUs and threads that stronger evidence left over.
class ThreadSearch {
 public:
  ThreadSearch(const std::string& process, const VcpuDescriptors& descriptors)
      : tasks_(process + "/task"), descriptors_(descriptors), tids_(list_numbered_entries(tasks_)) {
    for (const auto& [fd, index] : descriptors) {
      vcpus_.try_emplace(index, Vcpu{.index = index, .fd = fd});
    }
  }

  void by_system_call() {
    for (const int tid : candidates()) {
      const auto fd = descriptor_in_kvm_run(read_thread_file(tid, "syscall"));
      if (fd && descriptors_.contains(*fd)) {
        assign(vcpus_.at(descriptors_.at(*fd)), tid, ThreadEvidence::KvmRun);
      }
    }
  }

  // Each VM has a folder TID-FD, after the thread that created it and the descriptor that it got.
  void by_debugfs(const std::string& debugfs) {
    if (candidates().empty()) return;
    for (const std::string& entry : list_directory(debugfs)) {
      std::string_view name = entry;
      if (!is_thread(parse_integer<int>(take_until(name, '-')))) continue;
      for (auto& [index, vcpu] : vcpus_) {
        const auto tid =
            parse_integer<int>(read_line(fmt::format("{}/{}/vcpu{}/pid", debugfs, entry, index)));
        if (tid && is_thread(tid)) assign(vcpu, *tid, ThreadEvidence::Debugfs);
      }
    }
  }

  // Only a thread that has run a vCPU has guest time.
  void by_guest_time() {
    if (vcpus_.size() - assigned_.size() != 1) return;
    std::vector<int> tids = candidates();
    std::erase_if(tids, [&](int tid) {
      return parse_process_stat(read_thread_file(tid, "stat")).guest_ticks == 0;
    });
    if (tids.size() != 1) return;
    for (auto& [index, vcpu] : vcpus_) assign(vcpu, tids.front(), ThreadEvidence::GuestTime);
  }

  // Names count 0, 1, 2, while KVM's numbers are APIC ids, which may have gaps.
  void by_thread_name() {
    for (const int tid : candidates()) {
      const auto position = vcpu_index_in_name(trim(read_thread_file(tid, "comm")));
      if (!position || *position >= vcpus_.size()) continue;
      Vcpu& vcpu = std::next(vcpus_.begin(), static_cast<ptrdiff_t>(*position))->second;
      assign(vcpu, tid, ThreadEvidence::ThreadName);
    }
  }

  std::vector<Vcpu> result() const {
    const auto vcpus = std::views::values(vcpus_);
    return {vcpus.begin(), vcpus.end()};
  }

 private:
  // None once every vCPU has its thread.
  std::vector<int> candidates() const {
    if (assigned_.size() == vcpus_.size()) return {};
    std::vector<int> tids = tids_;
    std::erase_if(tids, [&](int tid) { return assigned_.contains(tid); });
    return tids;
  }

  bool is_thread(std::optional<int> tid) const {
    return tid && std::ranges::binary_search(tids_, *tid);
  }

  std::string read_thread_file(int tid, std::string_view file) const {
    return try_read_file(fmt::format("{}/{}/{}", tasks_, tid, file)).value_or("");
  }

  void assign(Vcpu& vcpu, int tid, ThreadEvidence evidence) {
    if (vcpu.tid != 0 || !assigned_.insert(tid).second) return;
    vcpu.tid = tid;
    vcpu.evidence = evidence;
  }

  std::string tasks_;
  const VcpuDescriptors& descriptors_;
  std::vector<int> tids_;
  std::map<int, Vcpu> vcpus_;
  std::set<int> assigned_;
};

}  // namespace

ProcessStat parse_process_stat(std::string_view text) {
  // The second field is the name in parentheses, which may hold spaces and parentheses itself.
  const std::vector<std::string_view> from_third = split(text.substr(text.rfind(')') + 1), ' ');
  // Numbered as in proc(5).
  const auto field = [&](size_t number) {
    return number - 3 < from_third.size() ? parse_integer(from_third[number - 3]).value_or(0) : 0;
  };
  constexpr uint64_t kForkNoExec = 0x40;
  constexpr uint64_t kKernelThread = 0x200000;
  return {.parent = static_cast<int>(field(4)),
          .forked_without_exec = (field(9) & kForkNoExec) != 0,
          .is_kernel_thread = (field(9) & kKernelThread) != 0,
          .minor_faults = field(10),
          .major_faults = field(12),
          .cpu_ticks = field(14) + field(15),
          .threads = field(20),
          .start_ticks = field(22),
          .cpu = static_cast<int>(field(39)),
          .real_time_priority = static_cast<int>(field(40)),
          .guest_ticks = field(43)};
}

uint64_t nanoseconds_of_ticks(uint64_t ticks) {
  return ticks * (1'000'000'000 / static_cast<uint64_t>(sysconf(_SC_CLK_TCK)));
}

std::vector<Vcpu> find_vcpu_threads(int pid, const VcpuDescriptors& descriptors,
                                    const VmFolders& folders) {
  ThreadSearch search(fmt::format("{}/{}", folders.proc, pid), descriptors);
  search.by_system_call();
  search.by_debugfs(folders.kvm_debugfs);
  search.by_guest_time();
  search.by_thread_name();
  return search.result();
}

bool is_running_a_vcpu(int pid, int tid) {
  const std::string thread = fmt::format("/proc/{}/task/{}/", pid, tid);
  const std::string call = read_line(thread + "syscall");
  if (call != "running") return descriptor_in_kvm_run(call).has_value();
  return parse_process_stat(read_line(thread + "stat")).guest_ticks > 0;
}

}  // namespace kvmprof::kvm
