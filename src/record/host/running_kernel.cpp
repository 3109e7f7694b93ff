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

// On x86 that resource runs from _text to _etext. Only root sees its addresses.
std::optional<uint64_t> read_size_of_text() {
  const std::string resources = try_read_file("/proc/iomem").value_or("");
  for (const std::string_view line : split(resources, '\n')) {
    if (!line.ends_with(" : Kernel code")) continue;
    std::string_view rest = trim(line);
    const std::optional<uint64_t> first = parse_hex(take_until(rest, '-'));
    const std::optional<uint64_t> last = parse_hex(take_word(rest));
    if (first && last > first) return *last + 1 - *first;
  }
  return std::nullopt;
}

uint64_t find_end_of_text(HostKernel& kernel, uint64_t start, const symbols::BuildIdCache& cache) {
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
  return end.value_or(start);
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
  constexpr size_t kStep = size_t{16} << 10;
  constexpr size_t kMostAhead = size_t{128} << 10;
  std::string top;
  for (size_t size = kStep; size <= kMostAhead; size += kStep) {
    const size_t have = top.size();
    top.resize(size);
    const MutableBytes room = std::as_writable_bytes(std::span(top)).subspan(have);
    top.resize(have + read_fully(fd.get(), room).value_or(0));
    // The last line may be cut.
    const std::string_view lines = std::string_view(top).substr(0, top.rfind('\n') + 1);
    if (const auto start = ksyms::find_kallsyms_address(lines, kTextStart)) return *start;
  }
  return 0;
}

ByteBuffer encode_host_symbols() {
  ByteBuffer records;
  if (read_kernel_text_start() == 0) return records;
  perfdata::encode_extension(
      perfdata::HostKernelSymbols{ksyms::kernel_build_id(), try_read_file(kKallsyms).value_or("")},
      0, records);
  return records;
}

HostKernel read_host_kernel(const symbols::BuildIdCache& cache, const std::string& release,
                            bool fills_cache) {
  HostKernel kernel;
  kernel.facts.release = release;
  kernel.facts.build_id = ksyms::kernel_build_id();
  const uint64_t start = read_kernel_text_start();
  if (start == 0) return kernel;

  kernel.facts.modules = ksyms::parse_modules(try_read_file("/proc/modules").value_or(""));
  for (ksyms::KernelModule& module : kernel.facts.modules)
    module.build_id = ksyms::module_build_id(module.name);
  const std::optional<uint64_t> size = fills_cache ? std::nullopt : read_size_of_text();
  kernel.facts.text = {start, size ? start + *size : find_end_of_text(kernel, start, cache)};
  kernel.facts.reference_symbol = kTextStart;
  kernel.facts.reference_address = start;
  kernel.module_paths = find_module_paths(kernel.facts);
  return kernel;
}

}  // namespace kvmprof::record
