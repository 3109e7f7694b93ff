#include "kvmprof/perfdata/format/perf_names.h"

#include <algorithm>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

namespace kvmprof::perfdata {

std::string bound_kernel_name(int32_t pid) {
  return fmt::format("[guest.kernel.kallsyms.{}]", pid);
}

std::string jit_name(int32_t pid) { return fmt::format("{} tid {}", kJitName, pid); }

std::string nameless_comm(int32_t tid) { return fmt::format(":{}", tid); }

bool is_kernel_image(std::string_view path) {
  return path.starts_with("[kernel.kallsyms") || path.starts_with("[guest.kernel.kallsyms");
}

std::string module_name(std::string_view path) {
  if (is_kernel_image(path) || path.starts_with("[vdso")) return {};
  if (consume_prefix(path, "[")) return std::string(take_until(path, ']'));
  const std::string_view file = base_name(path);
  const size_t ending = file.rfind(".ko");
  if (ending == std::string_view::npos) return {};
  if (ending + 3 < file.size() && file[ending + 3] != '.') return {};
  std::string name(file.substr(0, ending));
  std::ranges::replace(name, '-', '_');
  return name;
}

}  // namespace kvmprof::perfdata
