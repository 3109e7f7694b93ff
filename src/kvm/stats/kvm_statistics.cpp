#include "kvmprof/kvm/stats/kvm_statistics.h"

#include <sys/mount.h>
#include <sys/stat.h>

#include <algorithm>

#include <fmt/core.h>

#include "kvmprof/base/text.h"

#include "stats/statistics_descriptors.h"

namespace kvmprof::kvm {
namespace {

// A mount that is attached nowhere, and goes with its descriptor. It takes CAP_SYS_ADMIN.
UniqueFd mount_debugfs_privately() {
  const UniqueFd context(fsopen("debugfs", FSOPEN_CLOEXEC));
  if (!context || fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) != 0) return {};
  return UniqueFd(fsmount(context.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY));
}

// A VM's folder is called TID-FD, after the thread that created it. That thread may have ended.
std::vector<std::string> debugfs_folders_of(const std::vector<int>& tids,
                                            const std::string& debugfs) {
  const auto is_thread = [&](std::string_view number) {
    return std::ranges::binary_search(tids, parse_integer<int>(number).value_or(0));
  };
  const std::vector<std::string> entries = list_directory(debugfs);
  std::vector<std::string> folders;
  for (const bool by_vcpu : {false, true}) {
    for (const std::string& entry : entries) {
      const size_t dash = entry.find('-');
      if (dash == std::string::npos) continue;
      const std::string folder = fmt::format("{}/{}/", debugfs, entry);
      if (is_thread(by_vcpu ? read_line(folder + "vcpu0/pid") : entry.substr(0, dash)))
        folders.push_back(folder);
    }
    if (!folders.empty()) break;
  }
  return folders;
}

// A histogram's file shows only its first bucket, and mmu_rmaps_stat takes the MMU's lock.
bool is_plain_statistic(std::string_view name) {
  return !name.ends_with("_hist") && name != "mmu_rmaps_stat" && !name.starts_with("vcpu") &&
         name.find('/') == std::string_view::npos;
}

// False when a file is there and cannot be read. In lockdown, that holds for each one that counts.
bool add_debugfs_statistics(const std::string& folder, std::span<const std::string> names,
                            KvmStatistics& sums) {
  for (const std::string& name : names) {
    struct stat status{};
    if (!is_plain_statistic(name) || stat((folder + name).c_str(), &status) != 0) continue;
    if (!S_ISREG(status.st_mode)) continue;
    const auto text = try_read_file(folder + name);
    if (!text) return false;
    const auto value = parse_integer(trim(*text));
    if (!value) continue;
    sums[name].value += *value;
    // What can be cleared is a counter or a peak.
    sums[name].is_level = (status.st_mode & S_IWUSR) == 0 || name.starts_with("max_");
  }
  return true;
}

}  // namespace

const std::string& KvmStatisticsReader::debugfs() {
  if (debugfs_) return *debugfs_;
  if (!is_directory(folders_.kvm_debugfs)) own_mount_ = mount_debugfs_privately();
  return debugfs_.emplace(own_mount_ ? path_of_fd(own_mount_.get()) + "/kvm"
                                     : folders_.kvm_debugfs);
}

std::vector<std::string> KvmStatisticsReader::find_folders(int pid) {
  return debugfs_folders_of(list_numbered_entries(fmt::format("{}/{}/task", folders_.proc, pid)),
                            debugfs());
}

KvmStatistics KvmStatisticsReader::read(int pid, std::span<const std::string> names) {
  return read(pid, find_folders(pid), names);
}

KvmStatistics KvmStatisticsReader::read(int pid, std::span<const std::string> folders,
                                        std::span<const std::string> names) const {
  KvmStatistics sums;
  const auto add = [&](const std::string& folder) {
    return names.empty() ? add_debugfs_statistics(folder, list_directory(folder), sums)
                         : add_debugfs_statistics(folder, names, sums);
  };
  if (!folders.empty() && std::ranges::all_of(folders, add)) return sums;
  sums = read_statistics_descriptors(pid, folders_);
  std::erase_if(sums, [&](const auto& entry) {
    return !names.empty() && std::ranges::count(names, entry.first) == 0;
  });
  return sums;
}

}  // namespace kvmprof::kvm
