#pragma once

#include <string>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "kernel/struct_reader.h"

namespace kvmprof::guest {

struct CgroupLayout {
  explicit CgroupLayout(const KernelTypes& types);

  bool is_complete() const;

  KernelField set;           // of task_struct
  KernelField unified;       // of css_set
  KernelField serial, node;  // of cgroup
  KernelField parent, name;  // of kernfs_node
};

// A cgroup's address, and a number that the kernel never gives to another.
using CgroupIdentity = std::pair<uint64_t, uint64_t>;

// Three words, which is all that a hold has to read. Its address is zero when it is unknown.
CgroupIdentity identify_cgroup(StructReader& reader, const CgroupLayout& layout, GuestVirtual task);

// Remembers paths in the cgroup v2 hierarchy, where nothing can be renamed or moved.
class CgroupPaths {
 public:
  // Empty when unknown. Lasts until the next call.
  std::string_view of(CgroupIdentity cgroup, const LinuxKernel& kernel, const CgroupLayout& layout);

 private:
  absl::flat_hash_map<CgroupIdentity, std::string> paths_;
};

}  // namespace kvmprof::guest
