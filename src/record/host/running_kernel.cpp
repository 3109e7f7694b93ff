#include <algorithm>

#include "kvmprof/base/text.h"

#include "host/this_machine.h"

namespace kvmprof::record {
namespace {

constexpr const char* kKallsyms = "/proc/kallsyms";
constexpr std::string_view kTextStart = "_text";

// A reader without root's rights has nothing but the copy.
bool has_all_modules(std::string_view kallsyms, const ksyms::KernelFacts& kernel) {
  kallsyms.remove_prefix(std::min(kallsyms.find('\t'), kallsyms.size()));
  return std::ranges::all_of(kernel.modules, [&](const ksyms::KernelModule& module) {
    return kallsyms.find("\t[" + module.name + "]") != std::string_view::npos;
  });
}

void find_text(HostKernel& kernel, uint64_t start, const symbols::BuildIdCache& cache) {
  const UniqueFd cached = cache.open(kernel.facts.build_id, symbols::CachedFile::Kallsyms);
  const std::string copy = cached ? try_read_file(path_of_fd(cached.get())).value_or("") : "";
  std::optional<uint64_t> end;
  if (ksyms::find_kallsyms_address(copy, kTextStart) == start &&
      has_all_modules(copy, kernel.facts)) {
    end = ksyms::find_kallsyms_address(copy, "_etext");
  }
  if (!end) {
    kernel.uncached_kallsyms = try_read_file(kKallsyms).value_or("");
    end = ksyms::find_kallsyms_address(kernel.uncached_kallsyms, "_etext");
  }
  kernel.facts.text = {start, end.value_or(start)};
  kernel.facts.reference_symbol = kTextStart;
  kernel.facts.reference_address = start;
}

// Each line of modules.dep begins with a file, such as "kernel/arch/x86/kvm/kvm-amd.ko.xz:".
std::map<std::string, std::string> find_module_paths(const ksyms::KernelFacts& kernel) {
  std::map<std::string, std::string> paths;
  if (kernel.modules.empty()) return paths;
  for (const ksyms::KernelModule& module : kernel.modules) paths[module.name];
  const std::string folder = "/lib/modules/" + kernel.release + "/";
  const std::string dependencies = try_read_file(folder + "modules.dep").value_or("");
  for (std::string_view line : split(dependencies, '\n')) {
    const std::string_view path = take_until(line, ':');
    std::string_view file = base_name(path);
    std::string name(take_until(file, '.'));
    std::ranges::replace(name, '-', '_');
    if (const auto loaded = paths.find(name); loaded != paths.end()) {
      loaded->second = (path.starts_with('/') ? "" : folder) + std::string(path);
    }
  }
  return paths;
}

}  // namespace

// The kernel takes a tenth of a second to print all of its symbols. Only those of per-CPU variables
// come ahead of its text.
uint64_t read_kernel_text_start() {
  const UniqueFd fd = open_regular_file(kKallsyms);
  std::string top(size_t{128} << 10, '\0');
  top.resize(read_fully(fd.get(), std::as_writable_bytes(std::span(top))).value_or(0));
  return ksyms::find_kallsyms_address(top, kTextStart).value_or(0);
}

ByteBuffer encode_host_symbols() {
  ByteBuffer records;
  if (read_kernel_text_start() == 0) return records;
  perfdata::encode_extension(
      perfdata::HostKernelSymbols{ksyms::kernel_build_id(), try_read_file(kKallsyms).value_or("")},
      0, records);
  return records;
}

HostKernel read_host_kernel(const symbols::BuildIdCache& cache, const std::string& release) {
  HostKernel kernel;
  kernel.facts.release = release;
  kernel.facts.build_id = ksyms::kernel_build_id();
  const uint64_t start = read_kernel_text_start();
  if (start == 0) return kernel;

  kernel.facts.modules = ksyms::parse_modules(try_read_file("/proc/modules").value_or(""));
  for (ksyms::KernelModule& module : kernel.facts.modules)
    module.build_id = ksyms::module_build_id(module.name);
  find_text(kernel, start, cache);
  kernel.module_paths = find_module_paths(kernel.facts);
  return kernel;
}

}  // namespace kvmprof::record
