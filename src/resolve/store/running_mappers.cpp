#include "store/running_mappers.h"

#include "kvmprof/base/os/file.h"
#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::resolve {

void RunningMappers::add(const perfdata::MmapRecord& map) {
  const std::scoped_lock lock(mutex_);
  latest_ = {map.tid, map.start, map.size};
  if (!first_) first_ = latest_;
}

std::string RunningMappers::way_to(const std::string& path, const BuildId& build_id) const {
  const auto leads_to_build = [&](const std::string& way) {
    const auto file = symbols::ElfFile::open(open_regular_file(way));
    return file && file->build_id() == build_id;
  };
  if (leads_to_build(path)) return path;
  const std::scoped_lock lock(mutex_);
  for (const auto& [tid, start, size] : {first_.value_or(latest_), latest_}) {
    // The first way needs CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
    for (const std::string& way :
         {fmt::format("/proc/{}/map_files/{:x}-{:x}", tid, start, start + size),
          fmt::format("/proc/{}/root{}", tid, path), fmt::format("/proc/{}/exe", tid)}) {
      if (leads_to_build(way)) return way;
    }
  }
  return path;
}

}  // namespace kvmprof::resolve
