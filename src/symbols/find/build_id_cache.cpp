#include "kvmprof/symbols/find/build_id_cache.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include <fmt/core.h>

#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::symbols {
namespace {

constexpr std::string_view kLinksFolder = ".build-id";
// perf looks for a kallsyms here, without following the link.
constexpr std::string_view kKallsymsFolder = "[kernel.kallsyms]";
constexpr mode_t kFolderMode = 0755;
constexpr mode_t kPrivateMode = 0600;
constexpr mode_t kPublicMode = 0644;

bool make_entry_folder(const std::string& path) {
  if (is_directory(path)) return true;
  // An old cache has a file in this place.
  unlink(path.c_str());
  return make_directories(path, kFolderMode);
}

bool write_atomically(const std::string& path, mode_t mode, const std::function<bool(int)>& fill) {
  std::string draft = path + ".XXXXXX";
  const UniqueFd fd(mkostemp(draft.data(), O_CLOEXEC));
  if (!fd) return false;
  if (fill(fd.get()) && fchmod(fd.get(), mode) == 0 && rename(draft.c_str(), path.c_str()) == 0) {
    return true;
  }
  const int pending = errno;
  unlink(draft.c_str());
  errno = pending;
  return false;
}

// Leaves a link that works alone: it may lead to other files of the same build.
bool make_link(const std::string& link, const std::string& folder) {
  if (is_directory(link)) return true;
  if (!make_directories(std::string(directory_name(link)), kFolderMode)) return false;
  unlink(link.c_str());
  return symlink(("../../" + folder).c_str(), link.c_str()) == 0 || errno == EEXIST;
}

// Files in /proc claim to be empty and cannot be spliced.
bool copy_through_buffer(int from, int to) {
  ByteBuffer buffer(size_t{256} << 10);
  for (uint64_t offset = 0;; offset += buffer.size()) {
    const std::optional<size_t> count = read_fully_at(from, buffer, offset);
    if (!count || !write_fully(to, Bytes(buffer).first(*count))) return false;
    if (*count < buffer.size()) return true;
  }
}

// Leaves the position of `from` alone.
bool copy_contents(int from, int to) {
  if (ioctl(to, FICLONE, from) == 0) return true;
  const auto size = static_cast<off_t>(file_size(from));
  off_t offset = 0;
  while (offset < size) {
    const auto left = static_cast<size_t>(size - offset);
    if (copy_file_range(from, &offset, to, nullptr, left, 0) <= 0) break;
  }
  // The kernel also refuses to copy between file systems.
  return offset == 0 ? copy_through_buffer(from, to) : offset == size;
}

// The copy must not be open to more users than the original is.
mode_t mode_for_copy_of(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 && (status.st_mode & S_IROTH) != 0 ? kPublicMode : kPrivateMode;
}

}  // namespace

std::string build_id_path(const BuildId& id) {
  const std::string hex = id.hex();
  return fmt::format("{}/{}/{}", kLinksFolder, hex.substr(0, 2), hex.substr(2));
}

std::string_view cached_file_name(CachedFile kind) {
  constexpr std::array<std::string_view, 4> kNames{"elf", "debug", "kallsyms", "vdso"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string cache_entry_folder(const BuildId& id, CachedFile kind, std::string_view name) {
  if (kind == CachedFile::Kallsyms) name = kKallsymsFolder;
  name = name.substr(0, name.find('\0'));
  std::string folder;
  while (!name.empty()) {
    const std::string_view part = take_until(name, '/');
    if (part.empty() || part == "." || part == ".." || part == kLinksFolder) continue;
    folder.append(part).append("/");
  }
  return folder + id.hex();
}

UniqueFd BuildIdCache::open(const BuildId& id, CachedFile kind) const {
  if (bundle_) {
    if (UniqueFd fd = bundle_->open(fmt::format("{}/{}", id.hex(), cached_file_name(kind))))
      return fd;
  }
  errno = ENOENT;
  if (directory_.empty() || id.empty()) return {};
  const std::string link = directory_ + "/" + build_id_path(id);
  const std::string entry =
      kind == CachedFile::Kallsyms ? directory_ + "/" + cache_entry_folder(id, kind, {}) : link;
  if (UniqueFd fd = open_regular_file(fmt::format("{}/{}", entry, cached_file_name(kind))))
    return fd;
  return kind == CachedFile::Debug ? UniqueFd() : open_regular_file(entry);
}

bool BuildIdCache::store(const BuildId& id, CachedFile kind, std::string_view name, int fd) const {
  return store(id, kind, name, mode_for_copy_of(fd), [&](int to) { return copy_contents(fd, to); });
}

bool BuildIdCache::store(const BuildId& id, CachedFile kind, std::string_view name,
                         Bytes contents) const {
  return store(id, kind, name, kPublicMode, [&](int to) { return write_fully(to, contents); });
}

bool BuildIdCache::store(const BuildId& id, CachedFile kind, std::string_view name, mode_t mode,
                         const std::function<bool(int)>& fill) const {
  if (directory_.empty() || id.empty()) {
    errno = EINVAL;
    return false;
  }
  const CallersRights rights;
  const std::string link = directory_ + "/" + build_id_path(id);
  const bool is_kallsyms = kind == CachedFile::Kallsyms;
  if (!is_kallsyms) {
    const std::shared_ptr<const ElfFile> present = ElfFile::open(open(id, kind));
    if (present && present->build_id() == id) return true;
  }
  const std::string folder = cache_entry_folder(id, kind, name);
  const std::string entry = !is_kallsyms && is_directory(link) ? link : directory_ + "/" + folder;
  return make_entry_folder(entry) &&
         write_atomically(fmt::format("{}/{}", entry, cached_file_name(kind)),
                          is_kallsyms ? kPrivateMode : mode, fill) &&
         make_link(link, folder);
}

}  // namespace kvmprof::symbols
