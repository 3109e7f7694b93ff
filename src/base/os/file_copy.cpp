#include "kvmprof/base/os/file_copy.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "kvmprof/base/os/file.h"

namespace kvmprof::inline base {
namespace {

constexpr size_t kSplicedPiece = size_t{8} << 20;
constexpr size_t kBufferedPiece = size_t{256} << 10;

// The group's bits and an ACL can each shut out a user whom the bits for others would let in.
bool lets_everyone_read(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return false;
  const mode_t wanted = S_IRGRP | S_IROTH | (S_ISDIR(status.st_mode) ? S_IXGRP | S_IXOTH : 0);
  return (status.st_mode & wanted) == wanted &&
         getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) <= 0;
}

}  // namespace

bool copy_contents(int from, int to, const std::function<bool()>& gives_up) {
  if (ioctl(to, FICLONE, from) == 0) return true;
  const auto goes_on = [&] {
    if (!gives_up || !gives_up()) return true;
    errno = ECANCELED;
    return false;
  };
  const auto size = static_cast<off_t>(file_size(from));
  off_t spliced = 0;
  while (spliced < size) {
    if (!goes_on()) return false;
    const size_t piece = std::min(static_cast<size_t>(size - spliced), kSplicedPiece);
    if (copy_file_range(from, &spliced, to, nullptr, piece, 0) <= 0) break;
  }
  if (spliced > 0 && spliced == size) return true;
  // Files in /proc claim to be empty, and the kernel refuses to splice between file systems.
  ByteBuffer buffer(kBufferedPiece);
  for (auto offset = static_cast<uint64_t>(spliced); goes_on(); offset += buffer.size()) {
    const std::optional<size_t> count = read_fully_at(from, buffer, offset);
    if (!count || !write_fully(to, Bytes(buffer).first(*count))) return false;
    if (*count < buffer.size()) return offset + *count >= static_cast<uint64_t>(size);
  }
  return false;
}

bool is_open_to_all(const std::string& path) {
  std::error_code error;
  std::filesystem::path step = std::filesystem::canonical(path, error);
  for (; !error && lets_everyone_read(step); step = step.parent_path()) {
    if (!step.has_relative_path()) return true;
  }
  return false;
}

mode_t mode_for_copy_of(int fd) {
  // The path of a file that is deleted, or in a container, leads elsewhere or nowhere.
  const std::string path = read_link(path_of_fd(fd));
  std::error_code none;
  const bool is_public =
      std::filesystem::equivalent(path, path_of_fd(fd), none) && is_open_to_all(path);
  return S_IRUSR | S_IWUSR | (is_public ? S_IRGRP | S_IROTH : 0);
}

}  // namespace kvmprof::inline base
