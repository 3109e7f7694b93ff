#include "host/host_synthesizer.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "host/bpf_programs.h"
#include "host/kernel_map_synthesizer.h"
#include "host/running_processes.h"

namespace kvmprof::record {
namespace {

bool needs_saving(const MappedFile& file) {
  return file.hit && !file.saved && !file.build_id.empty();
}

bool is_unreachable(const MappedFile& file) {
  if (!file.held) return false;
  struct stat named{};
  struct stat held{};
  return stat(file.path.c_str(), &named) != 0 || fstat(file.held->fd(), &held) != 0 ||
         named.st_dev != held.st_dev || named.st_ino != held.st_ino;
}

// Read anew, since even a file that we hold can have been overwritten in place.
std::shared_ptr<const symbols::ElfFile> open_if_unchanged(const MappedFile& file) {
  auto elf = symbols::ElfFile::open(
      open_regular_file(file.held ? path_of_fd(file.held->fd()) : file.path));
  return elf && elf->build_id() == file.build_id ? elf : nullptr;
}

bool start_saving(MappedFile& file, BuildIdCacheWriter& cache) {
  file.begun = true;
  if (cache.has(file.build_id, symbols::CachedFile::Elf)) return false;
  const auto elf = open_if_unchanged(file);
  if (elf) cache.store_in_background(file.build_id, file.path, elf->fd());
  return cache.is_busy();
}

void save(MappedFile& file, BuildIdCacheWriter& cache, Diagnostics& diagnostics) {
  file.saved = true;
  if (const auto elf = open_if_unchanged(file)) {
    cache.store(file.build_id, symbols::CachedFile::Elf, file.path, elf->fd());
  } else if (file.mode == perfdata::CpuMode::User &&
             !cache.has(file.build_id, symbols::CachedFile::Elf)) {
    diagnostics.add("{} changed before it could be saved, so its samples may lack names",
                    file.path);
  }
}

}  // namespace

HostSynthesizer::HostSynthesizer(RecordSink& sink, const perfdata::Attr& attr, HostKernel kernel,
                                 size_t spare_descriptors)
    : sink_(sink),
      attr_(attr),
      kernel_(std::move(kernel)),
      files_(sink, spare_descriptors),
      vdsos_(sink) {}

void HostSynthesizer::describe_kernel() {
  const KernelMaps maps(sink_, perfdata::kHostMachine, attr_.has(perfdata::AttrFlag::BuildId));
  kernel_entry_ = maps.write_kernel(kernel_.facts);
  for (const ksyms::KernelModule& module : kernel_.facts.modules) {
    const perfdata::BuildIdEntry entry =
        maps.write_module(module, kernel_.module_paths[module.name]);
    MappedFile& file = files_.add(
        {.path = entry.path, .build_id = entry.build_id, .mode = entry.mode, .held = nullptr});
    hits_.add_mapping(perfdata::kHostMachine, module.range, file, 0);
  }
  describe_bpf_programs(sink_);
  vdsos_.describe_own();
}

bool HostSynthesizer::describe_running_process(int pid) {
  const auto write = [this](const auto& record) { sink_.write(record); };
  const auto write_map = [this](perfdata::MmapRecord map) {
    if (!map.executable && !attr_.has(perfdata::AttrFlag::MmapData)) return;
    const MappedFile* const file = add_mapping(map, 0);
    if (file && attr_.has(perfdata::AttrFlag::BuildId)) map.build_id = file->build_id;
    sink_.write(map);
  };
  return describe_process(pid, {.on_thread = write, .on_name = write, .on_map = write_map});
}

const MappedFile* HostSynthesizer::add_mapping(const perfdata::MmapRecord& map, uint64_t time) {
  vdsos_.observe(map);
  MappedFile* const file = files_.identify(map, time);
  if (file) hits_.add_mapping(map.pid, range_of(map.start, map.size), *file, time);
  return file;
}

void HostSynthesizer::observe(const perfdata::Sideband& sideband) {
  if (const auto* map = std::get_if<perfdata::MmapRecord>(&sideband.what)) {
    add_mapping(*map, sideband.id.time);
  } else if (const auto* comm = std::get_if<perfdata::CommRecord>(&sideband.what)) {
    if (comm->exec) hits_.add_exec(comm->pid, sideband.id.time);
  } else if (const auto* task = std::get_if<perfdata::TaskRecord>(&sideband.what)) {
    if (task->pid != task->tid) return;
    if (task->exit) {
      hits_.add_exit(task->pid);
    } else {
      hits_.add_fork(task->parent_pid, task->pid);
    }
  }
}

std::vector<perfdata::BuildIdEntry> HostSynthesizer::build_ids() const {
  std::vector<perfdata::BuildIdEntry> entries = vdsos_.build_ids();
  entries.insert(entries.begin(), kernel_entry_);
  std::set<std::pair<std::string_view, BuildId>> listed;
  for (const MappedFile& file : files_.all()) {
    if (!file.hit || !listed.emplace(file.path, file.build_id).second) continue;
    entries.push_back({.mode = file.mode, .build_id = file.build_id, .path = file.path});
  }
  std::erase_if(entries,
                [](const perfdata::BuildIdEntry& entry) { return entry.build_id.empty(); });
  return entries;
}

void HostSynthesizer::start_saving_a_file(BuildIdCacheWriter& cache) {
  if (cache.is_busy()) return;
  const auto waits = [](const MappedFile& file) { return needs_saving(file) && !file.begun; };
  for (MappedFile& file : files_.all()) {
    if (waits(file) && (file.fragile || is_unreachable(file)) && start_saving(file, cache)) return;
  }
  for (MappedFile& file : files_.all()) {
    if (waits(file) && file.small && start_saving(file, cache)) return;
  }
}

void HostSynthesizer::save_unreachable_files(BuildIdCacheWriter& cache, Diagnostics& diagnostics) {
  for (MappedFile& file : files_.all()) {
    if (needs_saving(file) && is_unreachable(file)) save(file, cache, diagnostics);
  }
}

bool HostSynthesizer::save_a_hit_file(BuildIdCacheWriter& cache, Diagnostics& diagnostics) {
  const auto next = std::ranges::find_if(files_.all(), needs_saving);
  if (next == files_.all().end()) return false;
  save(*next, cache, diagnostics);
  return true;
}

void HostSynthesizer::save_kernel(BuildIdCacheWriter& cache) {
  const BuildId& id = kernel_entry_.build_id;
  const std::string kallsyms = std::exchange(kernel_.uncached_kallsyms, {});
  if (!id.empty() && !kallsyms.empty()) {
    cache.store(id, symbols::CachedFile::Kallsyms, kernel_entry_.path, as_bytes(kallsyms));
  }
  vdsos_.save_new(cache);
}

}  // namespace kvmprof::record
