#include "stats/statistics_descriptors.h"

#include <linux/kvm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include <fmt/core.h>

#include "kvmprof/base/text.h"

#include "discover/vcpu_threads.h"

namespace kvmprof::kvm {
namespace {

constexpr std::string_view kVcpuStatisticsInode = "anon_inode:kvm-vcpu-stats:";
constexpr std::string_view kVmStatisticsInode = "anon_inode:kvm-vm-stats";
constexpr size_t kLargestStatistics = size_t{64} << 10;

// One descriptor's number for each of KVM's inodes in a process.
std::map<std::string, int> kvm_descriptors(int pid, const VmFolders& folders) {
  const std::string folder = fmt::format("{}/{}/fd", folders.proc, pid);
  std::map<std::string, int> numbers;
  for (const int fd : list_numbered_entries(folder)) {
    std::string inode = read_link(fmt::format("{}/{}", folder, fd));
    if (inode.starts_with("anon_inode:kvm-")) numbers.try_emplace(std::move(inode), fd);
  }
  return numbers;
}

// The VMM may have given the number to another file meanwhile.
UniqueFd copy_descriptor(const UniqueFd& process, const std::pair<const std::string, int>& held) {
  UniqueFd copy(static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), held.second, 0)));
  return copy && read_link(path_of_fd(copy.get())) == held.first ? std::move(copy) : UniqueFd();
}

}  // namespace

bool add_binary_statistics(Bytes contents, KvmStatistics& sums) {
  ByteReader header(contents);
  header.skip(sizeof(uint32_t));  // flags
  const uint32_t name_size = header.u32();
  const uint32_t count = header.u32();
  header.skip(sizeof(uint32_t));  // where the id is
  ByteReader descriptions = header.at(header.u32());
  const uint64_t values = header.u32();
  for (uint32_t i = 0; i < count && descriptions.ok(); ++i) {
    const uint32_t type = descriptions.u32() & KVM_STATS_TYPE_MASK;
    descriptions.skip(2 * sizeof(uint16_t));  // exponent and size
    ByteReader value = header.at(values + descriptions.u32());
    descriptions.skip(sizeof(uint32_t));  // a histogram's bucket size
    const std::string name(descriptions.padded_string(name_size));
    if (type > KVM_STATS_TYPE_PEAK) continue;
    KvmStatistic& sum = sums[name];
    sum.value += value.u64();
    sum.is_level = type != KVM_STATS_TYPE_CUMULATIVE;
    if (!value.ok()) return false;
  }
  return header.ok() && descriptions.ok();
}

KvmStatistics read_statistics_descriptors(int pid, const VmFolders& folders) {
  const UniqueFd process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  const std::map<std::string, int> held = kvm_descriptors(pid, folders);
  KvmStatistics sums;
  ByteBuffer contents(kLargestStatistics);
  // pread leaves alone the position, which the copy shares with the VMM.
  const auto add = [&](const std::string& inode) {
    const auto found = held.find(inode);
    const UniqueFd copy = found == held.end() ? UniqueFd() : copy_descriptor(process, *found);
    const ssize_t size = copy ? pread(copy.get(), contents.data(), contents.size(), 0) : -1;
    return size > 0 &&
           add_binary_statistics(Bytes(contents).first(static_cast<size_t>(size)), sums);
  };
  // Before Linux 6.5 a statistics descriptor does not keep its VM from being freed. A vCPU's does.
  UniqueFd vcpu;
  for (const auto& entry : held) {
    if (!entry.first.starts_with(kVcpuInode)) continue;
    vcpu = copy_descriptor(process, entry);
    if (!vcpu || !add(std::string(kVcpuStatisticsInode) + entry.first.substr(kVcpuInode.size())))
      return {};
  }
  if (vcpu) add(std::string(kVmStatisticsInode));
  return sums;
}

}  // namespace kvmprof::kvm
