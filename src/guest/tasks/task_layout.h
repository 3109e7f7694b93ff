// Where one kernel keeps what is known of tasks and their code. Each constructor throws Error when
// something is missing that it cannot do without. A field that may be missing then has no size.
#pragma once

#include <array>
#include <optional>

#include "kvmprof/guest/kernel/kernel_types.h"

namespace kvmprof::guest {

struct TaskLayout {
  static constexpr int32_t kMostPids = 1 << 22;

  explicit TaskLayout(const KernelTypes& types);

  KernelField tid, pid, comm, flags, leader, mm;  // of task_struct
  KernelField voluntary_switches, forced_switches;
  KernelField pgd;  // of mm_struct
};

struct VmaLayout {
  struct MapleNode {
    KernelField pivots, slots;
  };

  explicit VmaLayout(const KernelTypes& types);

  bool has_maple_tree() const { return plain_node.slots.size != 0; }

  struct {
    KernelField id, code_pages, vdso, vdso_image, tree;
  } mm;
  struct {
    KernelField data, size;
  } vdso;
  struct {
    KernelField start, end, mm, flags, pgoff, file;
    KernelField node, left, right;  // of the red-black tree
  } vma;
  MapleNode plain_node, gap_node;
};

struct MappedFileLayout {
  MappedFileLayout(const LinuxKernel& kernel, const KernelTypes& types);

  struct {
    KernelField inode, pages, path, overlay_path;
  } file;
  struct {
    KernelField size, pages, file_system;
    std::array<KernelField, 4> stamps;
  } inode;
  struct {
    KernelField mount, dentry;
  } path;
  struct {
    KernelField parent, name, name_size, hashed, inode, file_system;
  } dentry;
  struct {
    KernelField inner, root, file_system, parent, mountpoint;
  } mount;
  KernelField file_system_magic;

  struct PageCache {
    GuestVirtual vmemmap;    // the struct page of physical address 0
    uint32_t page_size = 0;  // of that struct
    uint64_t uptodate = 0;   // among its flags
    KernelField root, slots, shift, flags, mapping, index;
  };
  std::optional<PageCache> page_cache;
};

// What it takes to find a file by its name, as a process would.
struct NameLookupLayout {
  explicit NameLookupLayout(const KernelTypes& types);

  struct {
    KernelField folders, pid, leader, mm;
  } task;
  KernelField root;  // of fs_struct
  struct {
    KernelField level, numbers, number;
    uint32_t number_size = 0;
  } pid;
  struct {
    KernelField children, sibling;
  } dentry, mount;
  KernelField first_alias;  // of an inode: the link to a dentry of its
  KernelField alias;        // that link, in the dentry
  uint32_t inode_size = 0;
};

}  // namespace kvmprof::guest
