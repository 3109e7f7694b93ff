#include "tasks/path_reader.h"

#include <linux/limits.h>
#include <linux/magic.h>

namespace kvmprof::guest {
namespace {

constexpr int kMaxSteps = 256;
constexpr size_t kMaxMountsSearched = 64;
constexpr std::string_view kDeleted = " (deleted)";

}  // namespace

std::string PathReader::path_of(const OpenFile& file) {
  // overlayfs maps the file of a layer in place of its own. Since Linux 6.7 that file has the
  // layer's path, and the path that was opened follows it.
  if (layout_.file.overlay_path.size != 0) {
    const MountedDentry opened = read_path(file.file + layout_.file.overlay_path.offset);
    const bool is_backing_file = is_in_overlay(opened);
    if (reader_.take_ok() && is_backing_file) return path_of(opened);
  }
  const MountedDentry at = read_path(file.file + layout_.file.path.offset);
  const bool is_its_name =
      reader_.pointer(at.dentry, layout_.dentry.inode) == file.inode || is_in_overlay(at);
  return is_its_name ? path_of(at) : "";
}

PathReader::MountedDentry PathReader::read_path(GuestVirtual path) {
  return {reader_.pointer(path, layout_.path.mount) - layout_.mount.inner.offset,
          reader_.pointer(path, layout_.path.dentry)};
}

bool PathReader::is_in_overlay(MountedDentry at) {
  const GuestVirtual system = reader_.pointer(at.dentry, layout_.dentry.file_system);
  return reader_.pointer(at.mount, layout_.mount.file_system) == system &&
         reader_.value(system, layout_.file_system_magic) == OVERLAYFS_SUPER_MAGIC;
}

std::string PathReader::name_of(GuestVirtual dentry) {
  return "/" + reader_.text(reader_.pointer(dentry, layout_.dentry.name),
                            reader_.value(dentry, layout_.dentry.name_size));
}

std::string PathReader::path_of(MountedDentry at) {
  const bool is_unlinked = reader_.value(at.dentry, layout_.dentry.hashed) == 0;
  std::string path(is_unlinked ? kDeleted : "");
  for (int step = 0; step < kMaxSteps && path.size() < PATH_MAX && reader_.ok(); ++step) {
    if (at.dentry == reader_.pointer(at.mount, layout_.mount.root)) {
      const GuestVirtual parent = reader_.pointer(at.mount, layout_.mount.parent);
      if (parent == at.mount) return path.starts_with('/') ? path : "";
      at = {parent, reader_.pointer(at.mount, layout_.mount.mountpoint)};
      continue;
    }
    path.insert(0, name_of(at.dentry));
    const GuestVirtual parent = reader_.pointer(at.dentry, layout_.dentry.parent);
    // A file in no folder, such as a memfd, is its own parent. A folder that is its own parent
    // was moved out from under its bind mount.
    if (parent == at.dentry) return step == 0 ? path : "";
    at.dentry = parent;
  }
  return "";
}

GuestVirtual PathReader::top_of(GuestVirtual mount) {
  for (int step = 0; step < kMaxSteps; ++step) {
    const GuestVirtual parent = reader_.pointer(mount, layout_.mount.parent);
    if (std::exchange(mount, parent) == parent) break;
  }
  return mount;
}

std::string PathReader::outer_path_of(const OpenFile& file) {
  if (!names_ || !first_task_) return "";
  const GuestVirtual folders = reader_.pointer(*first_task_, names_->task.folders);
  const GuestVirtual top = top_of(read_path(folders + names_->root.offset).mount);
  MountedDentry at = read_path(file.file + layout_.file.path.offset);
  if (!reader_.ok() || top_of(at.mount) == top) return "";
  // Before Linux 6.7 an overlay's file has the overlay's dentry, and only the inode is the layer's.
  if (reader_.pointer(at.dentry, layout_.dentry.inode) != file.inode) {
    at.dentry = reader_.pointer(file.inode, names_->first_alias) - names_->alias.offset;
  }
  const GuestVirtual system = reader_.pointer(at.dentry, layout_.dentry.file_system);

  // Breadth first, since the disks are mounted near the top.
  std::vector<GuestVirtual> mounts{top};
  for (size_t index = 0; index < mounts.size() && reader_.ok(); ++index) {
    at.mount = mounts[index];
    if (reader_.pointer(at.mount, layout_.mount.file_system) == system) {
      if (std::string path = path_of(at); !path.empty()) return path;
    }
    reader_.find_in_list(at.mount + names_->mount.children.offset, names_->mount.sibling,
                         [&](GuestVirtual child) {
                           if (mounts.size() == kMaxMountsSearched) return true;
                           mounts.push_back(child);
                           return false;
                         });
  }
  return "";
}

}  // namespace kvmprof::guest
