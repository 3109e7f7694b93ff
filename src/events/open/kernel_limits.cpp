#include "kvmprof/events/open/kernel_limits.h"

#include <sys/resource.h>

#include <algorithm>

#include <fmt/core.h>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

namespace kvmprof::events {
namespace {

constexpr size_t kDescriptorsForBriefUse = 16;

rlimit limit_of(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit;
}

}  // namespace

std::optional<int64_t> perf_sysctl(std::string_view name) {
  return parse_integer<int64_t>(read_line(fmt::format("/proc/sys/kernel/perf_event_{}", name)));
}

size_t spare_descriptors() {
  const size_t limit = limit_of(RLIMIT_NOFILE).rlim_cur;
  const size_t in_use = list_numbered_entries("/proc/self/fd").size();
  if (in_use == 0) return 0;  // not even the listing could be opened
  return limit - std::min(limit, in_use + kDescriptorsForBriefUse);
}

std::string explain_descriptor_limit() {
  return fmt::format(
      "the limit on open files is {}; raise it with `ulimit -n`, or record fewer threads or "
      "events; "
      "-a needs none for each thread",
      limit_of(RLIMIT_NOFILE).rlim_cur);
}

std::string explain_locked_memory_limit() {
  return fmt::format(
      "kernel.perf_event_mlock_kb is {} and `ulimit -l` is {}; raise either, or run as root",
      perf_sysctl("mlock_kb").value_or(0), limit_of(RLIMIT_MEMLOCK).rlim_cur / 1024);
}

std::string explain_paranoia(int level_needed) {
  const int64_t level = perf_sysctl("paranoid").value_or(level_needed);
  if (level <= level_needed) {
    return fmt::format(
        "kernel.perf_event_paranoid is {}, which allows it, so a security policy forbids it; "
        "in a container, add CAP_PERFMON",
        level);
  }
  return fmt::format(
      "kernel.perf_event_paranoid is {}; run as root or with CAP_PERFMON, or "
      "`sysctl kernel.perf_event_paranoid={}`",
      level, level_needed);
}

}  // namespace kvmprof::events
