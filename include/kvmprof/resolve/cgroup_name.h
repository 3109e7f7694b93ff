#pragma once

#include <string_view>

namespace kvmprof::resolve {

// What people call the cgroup at `path`: the short id of the innermost container, or else the
// innermost unit of systemd, or else the path. It is a part of `path`, and its own short name.
std::string_view short_cgroup_name(std::string_view path);

}  // namespace kvmprof::resolve
