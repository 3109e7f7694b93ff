#include "host/host_synthesizer.h"

#include <sys/mman.h>

#include <algorithm>
#include <set>

#include "kvmprof/base/os/process_maps.h"
#include "kvmprof/base/os/process_status.h"

#include "host/bpf_programs.h"
#include "host/kernel_map_synthesizer.h"

namespace kvmprof::record {
namespace {

bool needs_saving(const MappedFile& file) {
  return file.hit && !file.saved && !file.build_id.empty();
}

void save(MappedFile& file, BuildIdCacheWriter& cache) {
  file.saved = true;
  cache.store(file);
}

perfdata::MmapRecord to_record(const ProcessMapping& mapping, int pid, int tid) {
  perfdata::MmapRecord map;
  map.pid = pid;
  map.tid = tid;
  map.start = mapping.range.start;
  map.size = mapping.range.size();
  map.file_offset = mapping.offset;
  map.executable = mapping.executable;
  map.is_mmap2 = true;
  map.inode = {
      .major = mapping.device_major, .minor = mapping.device_minor, .number = mapping.inode};
  map.protection = (mapping.readable ? PROT_READ : 0U) | (mapping.writable ? PROT_WRITE : 0U) |
                   (mapping.executable ? PROT_EXEC : 0U);
  map.flags = mapping.shared ? MAP_SHARED : MAP_PRIVATE;
  map.path = mapping.path.empty() ? std::string_view("//anon") : mapping.path;
  return map;
}

}  // namespace

void HostSynthesizer::synthesize_kernel() {
  const KernelMaps maps(sink_, perfdata::kHostMachine, attr_.has(perfdata::AttrFlag::BuildId));
  kernel_entry_ = maps.write_kernel(kernel_.facts);
  for (const ksyms::KernelModule& module : kernel_.facts.modules) {
    const perfdata::BuildIdEntry entry =
        maps.write_module(module, kernel_.module_paths[module.name]);
    MappedFile& file = files_.add(
        {.path = entry.path, .build_id = entry.build_id, .mode = entry.mode});
    hits_.add_mapping(perfdata::kHostMachine, module.range, file, 0);
  }
  synthesize_bpf_programs(sink_);
  vdsos_.synthesize_own();
}

bool HostSynthesizer::synthesize_process(int pid, uint64_t time) {
  synthesize_thread(pid, pid, static_cast<int>(ProcessStatus(pid).number("PPid").value_or(0)), time);
  std::vector<int> threads = threads_of(pid);
  std::erase(threads, pid);
  for (const int tid : threads) synthesize_thread(pid, tid, pid, time);

  // A main thread that has ended shows no maps, but the others still do.
  threads.insert(threads.begin(), pid);
  for (const int tid : threads) {
    const auto text = try_read_file(fmt::format("/proc/{}/maps", tid));
    if (!text && errno == EACCES) return false;
    if (!text || text->empty()) continue;
    for (const ProcessMapping& vma : parse_process_maps(*text)) synthesize_map(to_record(vma, pid, tid), time);
    break;
  }
  return true;
}

void HostSynthesizer::synthesize_thread(int pid, int tid, int parent, uint64_t time) {
  const auto text = try_read_file(fmt::format("/proc/{}/task/{}/comm", pid, tid));
  if (!text) return;
  std::string_view name = *text;
  if (name.ends_with('\n')) name.remove_suffix(1);
  const perfdata::TaskRecord fork{.pid = pid, .parent_pid = parent, .tid = tid, .parent_tid = parent, .time = time, .already_running = true};
  sink_.write(fork, time);
  sink_.write(perfdata::CommRecord{.pid = pid, .tid = tid, .name = name}, time);
}

void HostSynthesizer::synthesize_map(perfdata::MmapRecord map, uint64_t time) {
  if (!map.executable && !attr_.has(perfdata::AttrFlag::MmapData)) return;
  const MappedFile* const file = add_mapping(map, time);
  if (file && attr_.has(perfdata::AttrFlag::BuildId)) map.build_id = file->build_id;
  sink_.write(map, time);
}

const MappedFile* HostSynthesizer::add_mapping(const perfdata::MmapRecord& map, uint64_t time) {
  vdsos_.observe(map);
  MappedFile* const file = files_.identify(map, time);
  if (file) hits_.add_mapping(map.pid, range_of(map.start, map.size), *file, time);
  return file;
}

bool HostSynthesizer::on_sample(size_t /*event*/, const perfdata::Sample& sample) {
  hits_.add_sample(sample);
  return true;
}

void HostSynthesizer::on_moment(Moment moment) {
  if (moment == Moment::Flush) hits_.sweep();
}

void HostSynthesizer::forget_unused(RotationPreamble& preamble) {
  files_.mark_unused(preamble);
  hits_.forget_unused_files();
  files_.drop_unused();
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

void HostSynthesizer::save_in_background(BuildIdCacheWriter& cache) {
  for (MappedFile& file : files_.all()) {
    if (!needs_saving(file) || file.begun) continue;
    const bool is_at_risk = file.fragile || file.is_unreachable();
    file.begun = is_at_risk || file.small;
    if (file.begun) cache.store_in_background(file, is_at_risk);
  }
}

void HostSynthesizer::save_unreachable_files(BuildIdCacheWriter& cache) {
  for (MappedFile& file : files_.all()) {
    if (needs_saving(file) && file.is_unreachable()) save(file, cache);
  }
}

bool HostSynthesizer::save_a_hit_file(BuildIdCacheWriter& cache) {
  const auto next = std::ranges::find_if(files_.all(), needs_saving);
  if (next == files_.all().end()) return false;
  save(*next, cache);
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
