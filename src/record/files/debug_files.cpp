#include "kvmprof/record/debug_files.h"

#include "kvmprof/base/error.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/perfdata/format/perf_names.h"
#include "kvmprof/record/record_counters.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/find/build_id_cache.h"
#include "kvmprof/symbols/find/debuginfod.h"
#include "kvmprof/symbols/symbols_counters.h"

namespace kvmprof::record {

void cache_debug_files(std::span<const perfdata::BuildIdEntry> files, const std::string& directory,
                       Diagnostics& diagnostics) {
  const symbols::BuildIdCache cache(directory);
  uint64_t wanted = 0;
  uint64_t missing = 0;
  for (const perfdata::BuildIdEntry& file : files) {
    if (file.mode != perfdata::CpuMode::User || !file.path.starts_with('/')) continue;
    ++wanted;
    if (cache.open(file.build_id, symbols::CachedFile::Debug)) continue;
    auto served = symbols::fetch_from_debuginfod(file.build_id, symbols::ServedFile::Debug);
    if (!served) return diagnostics.count(symbols::kNoDebuginfodLibrary);
    const auto elf = symbols::ElfFile::open(std::move(*served));
    if (!elf || elf->build_id() != file.build_id) {
      ++missing;
    } else if (!cache.store(file.build_id, symbols::CachedFile::Debug, file.path, elf->fd())) {
      diagnostics.count(kCacheNotFilled, errno_text(errno));
    }
  }
  if (missing > 0) diagnostics.count(kDebugFilesNotServed, missing, wanted);
}

void cache_vmlinux(const std::string& path, const std::string& directory) {
  UniqueFd fd = open_regular_file(path);
  if (!fd) fail_errno("cannot open {}", path);
  const auto elf = symbols::ElfFile::open(std::move(fd));
  if (!elf) fail("{} is no ELF file; --vmlinux takes an uncompressed kernel", path);
  const BuildId running = ksyms::kernel_build_id();
  if (running.empty() || elf->build_id() != running)
    fail("{} is not the running kernel, whose build id is '{}'", path, running.hex());
  if (!symbols::BuildIdCache(directory).store(running, symbols::CachedFile::Elf,
                                              perfdata::kHostKernelName, elf->fd()))
    fail_errno("cannot copy {} to the build-id cache", path);
}

}  // namespace kvmprof::record
