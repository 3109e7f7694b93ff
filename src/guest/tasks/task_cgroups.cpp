#include "tasks/task_cgroups.h"

#include "memory/recent_pages.h"

namespace kvmprof::guest {
namespace {

constexpr size_t kMaxCgroupsKept = 512;
constexpr size_t kMaxCgroupDepth = 32;
constexpr size_t kMaxCgroupPath = 1024;
constexpr size_t kMaxCgroupReads = 256;

// The page after a name's end need not be mapped.
std::string read_node_name(StructReader& reader, GuestVirtual address) {
  constexpr size_t kRoom = 256;
  const size_t in_page = std::min(kRoom, kGuestPageSize - (address.value % kGuestPageSize));
  std::string name = reader.text(address, in_page);
  if (name.size() == in_page) name += reader.text(address + in_page, kRoom - in_page);
  return name.size() < kRoom && name.find('/') == std::string::npos ? name : "";
}

std::string read_cgroup_path(CgroupIdentity identity, const LinuxKernel& kernel,
                             const CgroupLayout& layout) {
  RecentPages memory(*kernel.memory, kMaxCgroupReads);
  StructReader reader(memory, kernel);
  const GuestVirtual cgroup(identity.first);
  std::string path;
  GuestVirtual node = reader.pointer(cgroup, layout.node);
  for (size_t depth = 0; reader.pointer(node, layout.parent) != GuestVirtual(); ++depth) {
    const std::string name = read_node_name(reader, reader.pointer(node, layout.name));
    path.insert(0, "/" + name);
    if (name.empty() || depth == kMaxCgroupDepth || path.size() > kMaxCgroupPath) return {};
    node = reader.pointer(node, layout.parent);
  }
  // Another cgroup may have taken its memory since the hold.
  memory.forget();
  if (reader.value(cgroup, layout.serial) != identity.second || !reader.ok()) return {};
  return path.empty() ? "/" : path;
}

}  // namespace

CgroupLayout::CgroupLayout(const KernelTypes& types)
    : set(types.any_field("task_struct", {"cgroups"})),
      unified(types.any_field("css_set", {"dfl_cgrp"})),
      serial(types.any_field("cgroup", {"self.serial_nr"})),
      node(types.any_field("cgroup", {"kn"})),
      parent(types.any_field("kernfs_node", {"__parent", "parent"})),
      name(types.any_field("kernfs_node", {"name"})) {}

bool CgroupLayout::is_complete() const {
  return std::ranges::all_of(std::array{set, unified, serial, node, parent, name},
                             [](KernelField field) { return field.size != 0; });
}

CgroupIdentity identify_cgroup(StructReader& reader, const CgroupLayout& layout,
                               GuestVirtual task) {
  if (!layout.is_complete()) return {};
  reader.take_ok();
  const GuestVirtual cgroup = reader.pointer(reader.pointer(task, layout.set), layout.unified);
  const uint64_t serial = reader.value(cgroup, layout.serial);
  return reader.take_ok() ? CgroupIdentity(cgroup.value, serial) : CgroupIdentity();
}

std::string_view CgroupPaths::of(CgroupIdentity cgroup, const LinuxKernel& kernel,
                                 const CgroupLayout& layout) {
  if (cgroup.first == 0) return {};
  if (const auto known = paths_.find(cgroup); known != paths_.end()) return known->second;
  if (paths_.size() == kMaxCgroupsKept) paths_.clear();
  return paths_[cgroup] = read_cgroup_path(cgroup, kernel, layout);
}

}  // namespace kvmprof::guest
