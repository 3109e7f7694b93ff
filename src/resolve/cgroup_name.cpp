#include "kvmprof/resolve/cgroup_name.h"

#include <algorithm>
#include <array>

#include "kvmprof/base/text.h"

namespace kvmprof::resolve {
namespace {

// Runtimes call a container's cgroup ID, RUNTIME-ID, RUNTIME-ID.scope or SLICE:RUNTIME:ID.
std::string_view container_id_in(std::string_view step) {
  constexpr size_t kIdDigits = 64;
  constexpr size_t kShortIdDigits = 12;
  consume_suffix(step, ".scope");
  const size_t start = step.find_last_not_of("0123456789abcdef") + 1;
  const std::string_view runtime = step.substr(0, start);
  if (step.size() - start != kIdDigits) return {};
  // The monitor of Podman and CRI-O runs beside its container.
  if (runtime.ends_with("conmon-")) return {};
  if (!runtime.empty() && runtime.back() != '-' && runtime.back() != ':') return {};
  return step.substr(start, kShortIdDigits);
}

// A slice is left out, since it only groups others.
bool is_systemd_unit(std::string_view step) {
  return std::ranges::any_of(std::array{".service", ".scope", ".socket", ".mount", ".swap"},
                             [&](const char* ending) { return step.ends_with(ending); });
}

}  // namespace

std::string_view short_cgroup_name(std::string_view path) {
  std::string_view container;
  std::string_view unit;
  for (std::string_view rest = path; !rest.empty();) {
    const std::string_view step = take_until(rest, '/');
    if (const std::string_view id = container_id_in(step); !id.empty()) container = id;
    if (is_systemd_unit(step)) unit = step;
  }
  if (!container.empty()) return container;
  return unit.empty() ? path : unit;
}

}  // namespace kvmprof::resolve
