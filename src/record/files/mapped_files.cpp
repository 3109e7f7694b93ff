#include "files/mapped_files.h"

#include <sys/stat.h>

#include "kvmprof/perfdata/format/inode.h"

namespace kvmprof::record {
namespace {

constexpr uint64_t kLargestSmallFile = uint64_t{16} << 20;

uint64_t modification_time(int fd) {
  struct stat status{};
  fstat(fd, &status);
  return static_cast<uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 +
         static_cast<uint64_t>(status.st_mtim.tv_nsec);
}

// Holding a file does not keep it from being overwritten in place. Package managers never do that,
// but it happens to programs that somebody is working on.
bool is_being_worked_on(int fd) {
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(modification_time(fd));
  return age < std::chrono::days(1);
}

struct Opened {
  std::shared_ptr<const symbols::ElfFile> elf;  // null for any other kind of file
  uint64_t modified = 0;
};

// Each way to the file may lead to another file by now, so the record has to confirm it.
std::optional<Opened> open_mapped_file(const perfdata::MmapRecord& map) {
  const std::string path(map.path);
  // Unlike the process's folder, a thread's still works when the main thread has ended.
  const std::string proc = fmt::format("/proc/{}", map.tid);
  for (const std::string& way :
       {fmt::format("{}/map_files/{:x}-{:x}", proc, map.start, map.start + map.size),
        fmt::format("{}/root{}", proc, path), proc + "/exe", path}) {
    UniqueFd fd = open_regular_file(way);
    if (!fd || (map.build_id.empty() && !perfdata::has_inode(fd.get(), map.inode))) continue;
    Opened opened{.modified = modification_time(fd.get())};
    opened.elf = symbols::ElfFile::open(std::move(fd));
    if (map.build_id.empty() || (opened.elf && opened.elf->build_id() == map.build_id))
      return opened;
  }
  return std::nullopt;
}

}  // namespace

bool MappedFile::is_unreachable() const {
  if (!held) return false;
  struct stat named{};
  struct stat opened{};
  return stat(path.c_str(), &named) != 0 || fstat(held->fd(), &opened) != 0 ||
         named.st_dev != opened.st_dev || named.st_ino != opened.st_ino;
}

bool MappedFile::is_deleted() const {
  struct stat status{};
  return held && fstat(held->fd(), &status) == 0 && status.st_nlink == 0;
}

MappedFile* MappedFiles::identify(const perfdata::MmapRecord& map, uint64_t time) {
  // "//anon" and its like are the kernel's names for what is no file.
  if (!map.executable || !map.path.starts_with('/') || map.path.starts_with("//")) return nullptr;
  Binding& binding = bindings_[{std::string(map.path), map.inode, map.build_id}];
  MappedFile* const known = binding.file;
  if (known) {
    known->last_mapped = std::max(known->last_mapped, time);
    known->idle_looks = 0;
  }
  if (known && known->held && modification_time(known->held->fd()) == binding.modified) {
    return binding.file;
  }

  const std::optional<Opened> opened = open_mapped_file(map);
  if (!opened) return binding.file;
  binding.modified = opened->modified;
  const BuildId build_id = opened->elf ? opened->elf->build_id() : BuildId();
  if (build_id == (known ? known->build_id : BuildId())) {
    if (known) hold(*known, opened->elf);
    return known;
  }

  const std::string path(map.path);
  if (map.build_id.empty()) {
    sink_.write_extension(
        perfdata::FileIdentity{.path = path, .inode = map.inode, .build_id = build_id},
        known ? time : 0);
  }
  binding.file = &add({.path = path, .build_id = build_id, .last_mapped = time});
  binding.file->small = opened->elf && file_size(opened->elf->fd()) <= kLargestSmallFile;
  binding.file->fragile = binding.file->small && is_being_worked_on(opened->elf->fd());
  hold(*binding.file, opened->elf);
  return binding.file;
}

void MappedFiles::hold(MappedFile& file, std::shared_ptr<const symbols::ElfFile> elf) {
  if (!elf || file.held || spare_descriptors_ == 0) return;
  --spare_descriptors_;
  file.held = std::move(elf);
}

void MappedFiles::close(MappedFile& file) {
  if (std::exchange(file.held, nullptr)) ++spare_descriptors_;
}

void MappedFiles::leave_descriptors(size_t spare, size_t wanted) {
  // Last to go are the files whose names depend on their descriptors.
  for (const bool even_the_precious : {false, true}) {
    for (MappedFile& file : files_) {
      if (spare >= wanted || !file.held) continue;
      if (!even_the_precious && !file.saved && file.is_unreachable()) continue;
      file.held.reset();
      ++spare;
    }
  }
  spare_descriptors_ = spare - std::min(spare, wanted);
}

void MappedFiles::mark_unused(RotationPreamble& preamble) {
  const auto mapped = preamble.mapped_files();
  for (MappedFile& file : files_) {
    // A recent map may still be on its way to the preamble.
    file.unused = file.mode == perfdata::CpuMode::User && preamble.has_passed(file.last_mapped) &&
                  !mapped.contains({file.path, file.build_id});
  }
  for (const auto& [key, binding] : bindings_) {
    if (binding.file && binding.file->unused)
      preamble.forget_file(binding.file->path, std::get<perfdata::Inode>(key));
  }
}

void MappedFiles::drop_unused() {
  std::erase_if(bindings_,
                [](const auto& entry) { return !entry.second.file || entry.second.file->unused; });
  std::erase_if(files_, [&](const MappedFile& file) {
    if (file.unused && file.held) ++spare_descriptors_;
    return file.unused;
  });
}

}  // namespace kvmprof::record
