#include "kvmprof/symbols/find/build_id_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include <fmt/core.h>

#include "kvmprof/base/os/draft.h"
#include "kvmprof/base/os/file_copy.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::symbols {
namespace {

constexpr std::string_view kLinksFolder = ".build-id";
// perf looks for a kallsyms here, without following the link.
constexpr std::string_view kKallsymsFolder = "[kernel.kallsyms]";
constexpr mode_t kFolderMode = 0755;
constexpr mode_t kPrivateFolderMode = 0700;
constexpr mode_t kPrivateMode = 0600;
constexpr mode_t kPublicMode = 0644;

// The folders repeat the original's path, and show their names to no more users than those do.
bool make_entry_folder(const std::string& cache, const std::string& folder, mode_t file_mode) {
  const std::string path = cache + "/" + folder;
  if (is_directory(path)) return true;
  // An old cache has a file in this place.
  unlink(path.c_str());
  if (!make_directories(cache, kFolderMode)) return false;
  for (size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    const std::string part = "/" + folder.substr(0, end);
    const bool is_public = file_mode == kPublicMode || is_open_to_all(part);
    if (mkdir((cache + part).c_str(), is_public ? kFolderMode : kPrivateFolderMode) != 0 &&
        errno != EEXIST) {
      return false;
    }
  }
  return true;
}

bool write_atomically(const std::string& path, mode_t mode, const std::function<bool(int)>& fill) {
  Draft draft(path, kPrivateMode);
  return draft && fill(draft.fd()) && fchmod(draft.fd(), mode) == 0 && draft.replace(path);
}

bool others_may_read(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 && (status.st_mode & (S_IRGRP | S_IROTH)) != 0;
}

// Leaves a link that works alone: it may lead to other files of the same build.
bool make_link(const std::string& link, const std::string& folder) {
  if (is_directory(link)) return true;
  if (!make_directories(std::string(directory_name(link)), kFolderMode)) return false;
  unlink(link.c_str());
  return symlink(("../../" + folder).c_str(), link.c_str()) == 0 || errno == EEXIST;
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

bool BuildIdCache::store(const BuildId& id, CachedFile kind, std::string_view name, int fd,
                         const std::function<bool()>& gives_up) const {
  return store(id, kind, name, mode_for_copy_of(fd),
               [&](int to) { return copy_contents(fd, to, gives_up); });
}

bool BuildIdCache::store(const BuildId& id, CachedFile kind, std::string_view name,
                         Bytes contents) const {
  // Every process has the vdso. Of other bytes, nobody knows who may see them.
  const mode_t mode = kind == CachedFile::Vdso ? kPublicMode : kPrivateMode;
  return store(id, kind, name, mode, [&](int to) { return write_fully(to, contents); });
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
  if (is_kallsyms) mode = kPrivateMode;
  const std::string folder = cache_entry_folder(id, kind, name);
  if (!is_kallsyms) {
    const std::shared_ptr<const ElfFile> present = ElfFile::open(open(id, kind));
    // Such an entry is replaced. It may be perf's hard link, whose mode is the original's too.
    const bool is_too_open = present && mode == kPrivateMode && others_may_read(present->fd()) &&
                             read_link(link) == "../../" + folder;
    if (present && present->build_id() == id && !is_too_open) return true;
  }
  const bool has_entry = !is_kallsyms && is_directory(link);
  const std::string entry = has_entry ? link : directory_ + "/" + folder;
  return (has_entry || make_entry_folder(directory_, folder, mode)) &&
         write_atomically(fmt::format("{}/{}", entry, cached_file_name(kind)), mode, fill) &&
         make_link(link, folder);
}

}  // namespace kvmprof::symbols
