#include "kvmprof/perfdata/format/inode.h"

#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

namespace kvmprof::perfdata {
namespace {

bool is_on(int fd, long file_system_magic) {
  struct statfs file_system{};
  return fstatfs(fd, &file_system) == 0 && file_system.f_type == file_system_magic;
}

// A file system gives a deleted file's number to the next new file, with another generation.
bool has_generation(int fd, uint64_t generation) {
  long found = 0;
  return generation == 0 || ioctl(fd, FS_IOC_GETVERSION, &found) != 0 ||
         static_cast<uint32_t>(found) == generation;
}

}  // namespace

bool has_inode(int fd, const Inode& inode) {
  if (!has_inode_number(fd, inode)) return false;
  // On btrfs, stat() gives each subvolume a device of its own, and on overlayfs each layer.
  struct stat status{};
  return (fstat(fd, &status) == 0 && status.st_dev == makedev(inode.major, inode.minor)) ||
         is_on(fd, BTRFS_SUPER_MAGIC) || is_on(fd, OVERLAYFS_SUPER_MAGIC);
}

bool has_inode_number(int fd, const Inode& inode) {
  struct stat status{};
  if (fstat(fd, &status) != 0) return false;
  // A map names the file in overlayfs's lower layer; stat() may put the layer in the top bits.
  if (is_on(fd, OVERLAYFS_SUPER_MAGIC)) {
    return static_cast<uint32_t>(status.st_ino) == static_cast<uint32_t>(inode.number);
  }
  return status.st_ino == inode.number && has_generation(fd, inode.generation);
}

}  // namespace kvmprof::perfdata
