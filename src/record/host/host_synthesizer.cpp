#include "host/host_synthesizer.h"

#include <sys/mman.h>

#include "kvmprof/base/os/process_maps.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/symbols/elf/vdso.h"

#include "host/cgroup_synthesizer.h"
#include "host/kernel_map_synthesizer.h"

namespace kvmprof::record {
namespace {

bool needs_saving(const MappedFile& file) {
  return file.hit && !file.saved && !file.build_id.empty();
}

perfdata::MmapRecord to_record(const ProcessMapping& vma, int pid, int tid) {
  return {.pid = pid,
          .tid = tid,
          .start = vma.range.start,
          .size = vma.range.size(),
          .file_offset = vma.offset,
          .executable = vma.executable,
          .is_mmap2 = true,
          .inode = {.major = vma.device_major, .minor = vma.device_minor, .number = vma.inode},
          .protection = (vma.readable ? PROT_READ : 0U) | (vma.writable ? PROT_WRITE : 0U) |
                        (vma.executable ? PROT_EXEC : 0U),
          .flags = vma.shared ? uint32_t{MAP_SHARED} : MAP_PRIVATE,
          .path = vma.path.empty() ? std::string_view("//anon") : vma.path};
}

}  // namespace

void HostSynthesizer::synthesize_kernel() {
  const KernelMaps maps(sink_, perfdata::kHostMachine, attr_.has(perfdata::AttrFlag::BuildId));
  kernel_entry_ = maps.write_kernel(kernel_.facts);
  for (const ksyms::KernelModule& module : kernel_.facts.modules) {
    const perfdata::BuildIdEntry entry =
        maps.write_module(module, kernel_.module_paths[module.name]);
    MappedFile& file = files_.add({.path = entry.path,
                                   .build_id = entry.build_id,
                                   .mode = entry.mode,
                                   .hit = lists_all_files_});
    hits_.add_mapping(perfdata::kHostMachine, module.range, file, 0);
  }
  synthesize_bpf_programs(sink_);
  add_vdso(symbols::kVdsoName, sizeof(void*), symbols::own_vdso());
}

void HostSynthesizer::add_vdso(std::string_view name, size_t word_size, Bytes bytes) {
  Vdso vdso{.name = std::string(name), .bytes = {bytes.begin(), bytes.end()}};
  const auto elf = symbols::ElfFile::from_bytes(vdso.bytes);
  if (!elf || elf->word_size() != word_size || elf->build_id().empty()) return;
  vdso.build_id = elf->build_id();
  sink_.write_extension(perfdata::FileIdentity{.path = vdso.name, .build_id = vdso.build_id});
  vdsos_.push_back(std::move(vdso));
}

// The image comes from the first process that maps it.
void HostSynthesizer::take_32_bit_vdso(const perfdata::MmapRecord& map) {
  constexpr uint64_t kLargest = uint64_t{1} << 20;
  if (map.size > kLargest || std::ranges::count(vdsos_, symbols::kVdso32Name, &Vdso::name) > 0)
    return;
  const UniqueFd memory = open_regular_file(fmt::format("/proc/{}/mem", map.tid));
  ByteBuffer bytes(map.size);
  if (memory && read_fully_at(memory.get(), bytes, map.start) == bytes.size()) {
    add_vdso(symbols::kVdso32Name, sizeof(uint32_t), bytes);
  }
}

bool HostSynthesizer::synthesize_process(int pid, uint64_t time) {
  if (!wanted_.threads) return true;
  synthesize_thread(pid, pid, static_cast<int>(ProcessStatus(pid).number("PPid").value_or(0)),
                    time);
  std::vector<int> threads = threads_of(pid);
  std::erase(threads, pid);
  for (const int tid : threads) synthesize_thread(pid, tid, pid, time);
  if (!wanted_.maps) return true;

  // A main thread that has ended shows no maps, but the others still do.
  threads.insert(threads.begin(), pid);
  for (const int tid : threads) {
    const auto text = try_read_file(fmt::format("/proc/{}/maps", tid));
    if (!text && errno == EACCES) return false;
    if (!text || text->empty()) continue;
    for (const ProcessMapping& vma : parse_process_maps(*text))
      synthesize_map(to_record(vma, pid, tid), time);
    break;
  }
  return true;
}

void HostSynthesizer::synthesize_thread(int pid, int tid, int parent, uint64_t time) {
  const auto text = try_read_file(fmt::format("/proc/{}/task/{}/comm", pid, tid));
  if (!text) return;
  std::string_view name = *text;
  if (name.ends_with('\n')) name.remove_suffix(1);
  const perfdata::TaskRecord fork{.pid = pid,
                                  .parent_pid = parent,
                                  .tid = tid,
                                  .parent_tid = parent,
                                  .time = time,
                                  .already_running = true};
  sink_.write(fork, time);
  sink_.write(perfdata::CommRecord{.pid = pid, .tid = tid, .name = name}, time);
  if (attr_.has(perfdata::AttrFlag::Namespaces)) synthesize_namespaces(pid, tid, time, sink_);
}

void HostSynthesizer::synthesize_map(perfdata::MmapRecord map, uint64_t time) {
  if (!map.executable && !attr_.has(perfdata::AttrFlag::MmapData)) return;
  jit_.on_map(map, time);
  const MappedFile* const file = add_mapping(map, time);
  if (file && attr_.has(perfdata::AttrFlag::BuildId)) map.build_id = file->build_id;
  sink_.write(map, time);
}

const MappedFile* HostSynthesizer::add_mapping(const perfdata::MmapRecord& map, uint64_t time) {
  if (symbols::is_32_bit_vdso(map.path, map.start)) take_32_bit_vdso(map);
  MappedFile* const file = files_.identify(map, time);
  if (file && lists_all_files_) file->hit = true;
  if (file) hits_.add_mapping(map.pid, range_of(map.start, map.size), *file, time);
  return file;
}

void HostSynthesizer::forget_unused(RotationPreamble& preamble) {
  files_.mark_unused(preamble);
  hits_.forget_unused_files();
  files_.drop_unused();
}

void HostSynthesizer::let_go_of_files(BuildIdCacheWriter* cache, Forgettable forgettable) {
  // A file that is mapped time and again is not worth closing.
  constexpr uint8_t kLooksBeforeClosing = 2;
  // Nothing tells of an munmap, so a deleted file that seems to stay mapped is saved in any case.
  constexpr uint8_t kLooksBeforeSaving = 5;
  std::optional<absl::flat_hash_set<const MappedFile*>> in_reach;
  for (MappedFile& file : files_.all()) {
    if (!file.is_unreachable()) continue;
    file.idle_looks = std::min<uint8_t>(file.idle_looks + 1, kLooksBeforeSaving);
    if (file.idle_looks < kLooksBeforeClosing) continue;
    if (!file.hit) {
      if (!in_reach) in_reach = hits_.files_in_reach();
      if (in_reach->contains(&file)) {
        file.hit = file.idle_looks == kLooksBeforeSaving && file.is_deleted();
        continue;
      }
    } else if (cache && needs_saving(file)) {
      const auto is_this = [&](const MappedFile& other) { return other.build_id == file.build_id; };
      if (cache->is_copying(is_this)) continue;
      cache->store(file);
    }
    // The identity of a file that seems new has no time, and would overtake a map that still waits.
    const bool was_read = sink_.date_after(file.last_mapped) == 0;
    if (forgettable == Forgettable::All && !was_read) continue;
    files_.close(file);
    file.unused = file.hit ? forgettable == Forgettable::All : forgettable != Forgettable::None;
  }
  hits_.forget_unused_files();
  files_.drop_unused();
}

std::vector<perfdata::BuildIdEntry> HostSynthesizer::build_ids() const {
  std::vector<perfdata::BuildIdEntry> entries{kernel_entry_};
  for (const Vdso& vdso : vdsos_) entries.push_back({.build_id = vdso.build_id, .path = vdso.name});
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

bool HostSynthesizer::save_large_files_in_background(BuildIdCacheWriter& cache) {
  const auto is_large = [](const MappedFile& file) { return !file.small; };
  for (MappedFile& file : files_.all()) {
    if (needs_saving(file) && is_large(file) && !std::exchange(file.begun, true))
      cache.store_in_background(file, false);
  }
  return cache.is_copying(is_large);
}

void HostSynthesizer::save_unreachable_files(BuildIdCacheWriter& cache) {
  for (MappedFile& file : files_.all()) {
    if (needs_saving(file) && file.is_unreachable()) cache.store(file);
  }
}

bool HostSynthesizer::save_a_hit_file(BuildIdCacheWriter& cache) {
  const auto next = std::ranges::find_if(files_.all(), needs_saving);
  if (next == files_.all().end()) return false;
  cache.store(*next);
  return true;
}

void HostSynthesizer::save_kernel(BuildIdCacheWriter& cache) {
  const BuildId& id = kernel_entry_.build_id;
  const std::string kallsyms = std::exchange(kernel_.uncached_kallsyms, {});
  if (!id.empty() && !kallsyms.empty()) {
    cache.store(id, symbols::CachedFile::Kallsyms, kernel_entry_.path, as_bytes(kallsyms));
  }
  for (const Vdso& vdso : std::span(vdsos_).subspan(std::exchange(saved_vdsos_, vdsos_.size()))) {
    cache.store(vdso.build_id, symbols::CachedFile::Vdso, symbols::kVdsoName, vdso.bytes);
  }
}

}  // namespace kvmprof::record
