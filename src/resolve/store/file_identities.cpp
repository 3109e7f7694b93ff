#include "store/file_identities.h"

#include <elf.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <optional>

#include "kvmprof/base/os/file.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/perfdata/format/inode.h"
#include "kvmprof/perfdata/format/perf_names.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/vdso.h"

namespace kvmprof::resolve {
namespace {

constexpr double kSecondsPerNanosecond = 1e-9;

utsname names_of_this_host() {
  utsname names{};
  uname(&names);
  return names;
}

// `perf inject --jit` writes a file for each function, once the program has ended, and makes up a
// map for it: with the true device and inode number, but always with generation 1.
bool is_injected(const perfdata::MmapRecord& map) {
  return map.inode.generation == 1 && base_name(map.path).starts_with("jitted-");
}

perfdata::Inode true_inode_of(const perfdata::MmapRecord& map) {
  perfdata::Inode inode = map.inode;
  if (is_injected(map)) inode.generation = 0;
  return inode;
}

// How long after the recording's last write `time` is. Of a pipe, that is not known.
std::optional<double> seconds_after(const perfdata::FileFacts& recording, timespec time) {
  if (!recording.modified_ns) return std::nullopt;
  // A copy, as by tar or scp, may have lost the fraction.
  const double fraction =
      *recording.modified_ns == 0 ? 1 : *recording.modified_ns * kSecondsPerNanosecond;
  return (static_cast<double>(time.tv_sec) - static_cast<double>(recording.modified)) +
         ((static_cast<double>(time.tv_nsec) * kSecondsPerNanosecond) - fraction);
}

double duration_of(const perfdata::Metadata& metadata) {
  const perfdata::TimeSpan span = metadata.sample_times.value_or(perfdata::TimeSpan());
  return static_cast<double>(span.last - std::min(span.first, span.last)) * kSecondsPerNanosecond;
}

// A loader maps one segment at a time, except that its first map may span the whole file.
bool could_be_mapped(const symbols::ElfFile& file, const perfdata::MmapRecord& map) {
  if (!map.executable || map.file_offset == 0 || is_injected(map) || !file.has_code()) return true;
  const uint64_t page = file.machine() == EM_X86_64 || file.machine() == EM_386 ? 1 << 12 : 1 << 16;
  const AddressRange mapped = range_of(map.file_offset, map.size);
  return std::ranges::any_of(file.segments(), [&](const symbols::ElfSegment& segment) {
    const AddressRange held = range_of(segment.offset.value, segment.file_size);
    return align_down(held.start, page) <= mapped.start && mapped.end <= align_up(held.end, page);
  });
}

// Maps that were synthesized from /proc have no generation.
bool may_be_the_same(const perfdata::Inode& a, const perfdata::Inode& b) {
  return a.major == b.major && a.minor == b.minor && a.number == b.number &&
         (a.generation == b.generation || a.generation == 0 || b.generation == 0);
}

bool are_all_equal(const std::vector<BuildId>& ids) {
  return std::ranges::adjacent_find(ids, std::not_equal_to()) == ids.end();
}

}  // namespace

void FileIdentities::Path::add_inode(const perfdata::Inode& inode) {
  if (inode.number == 0) return;
  if (first_inode.number != 0 && !may_be_the_same(first_inode, inode)) {
    several_inodes = true;
  } else if (first_inode.generation == 0) {
    first_inode = inode;
  }
}

FileIdentities::FileIdentities(perfdata::RecordSource& source, const symbols::SearchPaths& paths)
    : metadata_(source.metadata()),
      search_paths_(paths),
      recorded_here_(metadata_.hostname == names_of_this_host().nodename) {
  // Our own table repeats the extensions, so it says nothing of a file that they leave out.
  // The first release wrote no traits.
  if (metadata_.traits || metadata_.version.starts_with("kvmprof")) return;
  for (const perfdata::BuildIdEntry& entry : metadata_.build_ids) {
    if (entry.machine == perfdata::kHostMachine && !perfdata::is_kernel(entry.mode)) {
      paths_[entry.path].listed.push_back(entry.build_id);
    }
  }
  if (!paths_.empty()) look_for_several_inodes(source);
}

// perf lists a path once for each inode that samples fell in, which is worth a long look.
void FileIdentities::look_for_several_inodes(perfdata::RecordSource& source) {
  constexpr size_t kShortLook = size_t{4} << 20;
  constexpr size_t kLongLook = size_t{64} << 20;
  const bool repeats =
      std::ranges::any_of(paths_, [](const auto& path) { return path.second.listed.size() > 1; });
  size_t seen = 0;
  const auto look = [&](const perfdata::Record& record) {
    if (record.type == perfdata::RecordType::Mmap2) {
      const auto sideband =
          perfdata::decode_sideband(record, metadata_.events[record.event].attr, metadata_.order);
      const auto* const map =
          sideband ? std::get_if<perfdata::MmapRecord>(&sideband->what) : nullptr;
      const auto path = map && map->executable ? paths_.find(map->path) : paths_.end();
      if (path != paths_.end()) path->second.add_inode(map->inode);
    }
    seen += record.body.size();
    return seen < (repeats ? kLongLook : kShortLook);
  };
  if (!source.can_be_read_again()) return source.look_ahead(look);
  // A look ahead would hold all those records, which is a third of a plain report's memory.
  Diagnostics told_later;
  const std::unique_ptr<perfdata::RecordSource> again = source.read_again(told_later);
  perfdata::RecordBatch batch;
  while (again->read(batch) && std::ranges::all_of(batch.records, look)) continue;
}

void FileIdentities::learn(const perfdata::FileIdentity& identity) {
  ++newly_met_;
  Path& path = paths_[identity.path];
  path.learned[identity.inode] = identity.build_id;
  path.add_inode(identity.inode);
}

FileIdentities::Verdict FileIdentities::identify(const std::string& path,
                                                 const perfdata::MmapRecord& map) {
  Path& known = paths_[path];
  if (map.executable) known.add_inode(map.inode);
  const auto learned = known.learned.find(map.inode);
  if (learned != known.learned.end() && !learned->second.empty())
    return {.build_id = learned->second};
  if (!known.listed.empty() && !known.several_inodes && are_all_equal(known.listed)) {
    return {.build_id = known.listed.front()};
  }
  constexpr size_t kMostVerdicts = 65536;  // a runtime may map one file at ever new offsets
  if (from_disk_.size() >= kMostVerdicts) from_disk_.clear();
  const auto [entry, is_new] = from_disk_.try_emplace({path, map.inode, map.file_offset, map.size});
  Verdict& verdict = entry->second;
  if (!is_new) return verdict;
  ++newly_met_;
  if (!known.listed.empty()) {
    verdict = choose_listed(map, known);
  } else if (path == symbols::kVdsoName) {
    verdict = infer_vdso();
  } else if (path.starts_with('/')) {
    verdict.doubt = judge_without_build_id(map);
  }
  return verdict;
}

void FileIdentities::forget_unless(
    const std::function<bool(const std::string&, const BuildId&)>& is_mapped) {
  constexpr size_t kMostToPileUp = 4096;
  if (newly_met_ < kMostToPileUp) return;
  newly_met_ = 0;
  from_disk_.clear();
  for (auto& [path, known] : paths_) {
    if (!path.starts_with('/')) continue;  // the kernel and the vdso are told only once
    std::erase_if(known.learned,
                  [&, &name = path](const auto& entry) { return !is_mapped(name, entry.second); });
  }
  std::erase_if(paths_, [](const auto& entry) {
    return entry.second.learned.empty() && entry.second.listed.empty();
  });
}

// The vdso is part of the kernel's image.
FileIdentities::Verdict FileIdentities::infer_vdso() const {
  const utsname host = names_of_this_host();
  const auto kernel = paths_.find(perfdata::kHostKernelName);
  const bool is_identified = kernel != paths_.end() && !kernel->second.learned.empty();
  const bool is_running = is_identified
                              ? kernel->second.learned.begin()->second == ksyms::kernel_build_id()
                              : metadata_.os_release == host.release &&
                                    (metadata_.arch.empty() || metadata_.arch == host.machine);
  if (!is_running) return {};
  const Bytes image = symbols::own_vdso();
  const auto own = symbols::ElfFile::from_bytes(ByteBuffer(image.begin(), image.end()));
  if (!own) return {};
  return {.doubt = is_identified || recorded_here_ ? Doubt::None : Doubt::Unconfirmed,
          .inferred = own->build_id()};
}

FileIdentities::Verdict FileIdentities::choose_listed(const perfdata::MmapRecord& map,
                                                      const Path& known) const {
  const perfdata::Inode inode = true_inode_of(map);
  const bool is_at_hand = recorded_here_ && search_paths_.symfs.empty() && inode.number != 0;
  UniqueFd fd = is_at_hand ? open_regular_file(std::string(map.path)) : UniqueFd();
  if (fd && !perfdata::has_inode_number(fd.get(), inode)) return {.doubt = Doubt::Replaced};
  // The map's own file is still there, and says which entry is about it.
  const auto elf =
      fd && perfdata::has_inode(fd.get(), inode) ? symbols::ElfFile::open(std::move(fd)) : nullptr;
  if (elf && std::ranges::count(known.listed, elf->build_id()) > 0) {
    return {.build_id = elf->build_id()};
  }
  return {.doubt = Doubt::Ambiguous};
}

FileIdentities::Doubt FileIdentities::judge_without_build_id(
    const perfdata::MmapRecord& map) const {
  const std::string path(map.path);
  // A bundle has only such files as gave names when it was made.
  if (search_paths_.bundle && search_paths_.bundle->files.contains(path)) return Doubt::None;
  const auto file = symbols::ElfFile::open(search_paths_.open(path));
  struct stat status{};
  if (!file || fstat(file->fd(), &status) != 0) return Doubt::None;  // it has no names to lend

  const perfdata::Inode inode = true_inode_of(map);
  const bool is_same_inode = inode.number != 0 && perfdata::has_inode_number(file->fd(), inode);
  const std::optional<double> changed = seconds_after(metadata_.file, status.st_ctim);
  // What the user put under --symfs is a copy, whose inode and times say nothing.
  const bool is_copy = !search_paths_.symfs.empty();
  if (!is_copy) {
    const bool is_foreign = !recorded_here_ && !metadata_.hostname.empty();
    if (is_foreign && !(is_same_inode && perfdata::has_inode(file->fd(), inode)))
      return Doubt::OtherHost;
    if (inode.number != 0 && !is_same_inode) return Doubt::Replaced;
    // An archive or a wrong clock can date a file's contents ahead, but not its inode.
    if (changed > 0 && seconds_after(metadata_.file, status.st_mtim) > 0) return Doubt::Changed;
  }
  if (!could_be_mapped(*file, map)) return Doubt::Misfit;
  // Unlike the time of the last write, that of the last change cannot be set back.
  const bool is_untouched = is_injected(map) || !changed || *changed <= -duration_of(metadata_);
  return recorded_here_ && is_same_inode && is_untouched ? Doubt::None : Doubt::Unconfirmed;
}

}  // namespace kvmprof::resolve
