#include "kvmprof/kvm/discover/vm_disks.h"

#include <sys/stat.h>

#include <filesystem>
#include <optional>
#include <set>

#include <fmt/core.h>

#include "kvmprof/base/os/file.h"

#include "discover/vmm_command_line.h"

namespace kvmprof::kvm {
namespace {

using DiskIdentity = std::pair<dev_t, ino_t>;

std::optional<DiskIdentity> disk_identity_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  if (S_ISBLK(status.st_mode)) return DiskIdentity(status.st_rdev, 0);
  if (S_ISREG(status.st_mode)) return DiskIdentity(status.st_dev, status.st_ino);
  return std::nullopt;
}

}  // namespace

std::vector<VmDisk> open_disks_of(int pid, const VmFolders& folders) {
  const std::string process = fmt::format("{}/{}/", folders.proc, pid);
  std::vector<VmDisk> named =
      disks_from_command_line(try_read_file(process + "cmdline").value_or(""));
  if (named.empty()) return {};
  std::set<std::optional<DiskIdentity>> held;
  for (const int fd : list_numbered_entries(process + "fd")) {
    const std::string link = fmt::format("{}fd/{}", process, fd);
    if (read_link(link).starts_with('/')) held.insert(disk_identity_of(link));
  }
  held.erase(std::nullopt);

  std::vector<VmDisk> disks;
  for (VmDisk& disk : named) {
    auto path = (std::filesystem::path(read_link(process + "cwd")) / disk.path).lexically_normal();
    // A link may be turned elsewhere later, but a device's link outlasts its number.
    if (std::error_code missing; !path.string().starts_with("/dev/"))
      path = std::filesystem::canonical(path, missing);
    if (held.erase(disk_identity_of(path)) != 0) disks.push_back({path, std::move(disk.format)});
  }
  return disks;
}

}  // namespace kvmprof::kvm
