#include "kvmprof/base/os/output_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <exception>
#include <filesystem>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/reopen.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"

namespace kvmprof::inline base {
namespace {

constexpr int kMostOutputLinks = 40;  // as in the kernel

// What an output's name stands for.
struct OutputPlace {
  std::string plain_file;         // which may not exist yet; empty for all that is written in place
  std::optional<int> descriptor;  // one that we inherited
  int error = 0;
};

bool is_inherited(int fd) { return fcntl(fd, F_GETFD) == 0; }

// A link in /proc leads to an open file, and its text need not.
OutputPlace place_of_proc_link(const std::string& link) {
  const std::optional<int> number = parse_integer<int>(base_name(link));
  std::error_code none;
  const auto is_in = [&](const char* folder) {
    return std::filesystem::equivalent(directory_name(link), folder, none);
  };
  const bool is_own = number && (is_in("/proc/self/fd") || is_in("/proc/thread-self/fd"));
  return {.descriptor = is_own && is_inherited(*number) ? number : std::nullopt};
}

// The rule of fs.protected_symlinks, which the kernel cannot apply to links that we follow.
bool is_strangers_link(const std::string& link, uid_t owner) {
  struct stat folder{};
  if (stat((std::string(directory_name(link)) + "/").c_str(), &folder) != 0) return true;
  const bool is_shared = (folder.st_mode & S_ISVTX) != 0 && (folder.st_mode & S_IWOTH) != 0;
  return is_shared && owner != geteuid() && owner != folder.st_uid;
}

OutputPlace find_output_place(std::string path) {
  if (path == OutputFile::kStandardOutput) return {.descriptor = STDOUT_FILENO};
  for (int links = 0; links <= kMostOutputLinks; ++links) {
    const UniqueFd pinned(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    if (!pinned) return errno == ENOENT ? OutputPlace{path} : OutputPlace{.error = errno};
    struct statx status{};
    if (statx(pinned.get(), "", AT_EMPTY_PATH, STATX_TYPE | STATX_UID, &status) != 0)
      return {.error = errno};
    if (!S_ISLNK(status.stx_mode)) {
      const bool is_mounted = (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
      return S_ISREG(status.stx_mode) && !is_mounted ? OutputPlace{path} : OutputPlace();
    }
    if (struct statfs system{};
        fstatfs(pinned.get(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC) {
      return place_of_proc_link(path);
    }
    if (is_strangers_link(path, status.stx_uid)) return {.error = EACCES};
    std::string text(PATH_MAX, '\0');
    const ssize_t size = readlinkat(pinned.get(), "", text.data(), text.size());
    if (size < 0) return {.error = errno};
    text.resize(static_cast<size_t>(size));
    path = std::filesystem::path(path).parent_path() / text;
  }
  return {.error = ELOOP};
}

[[noreturn]] void fail_to_open(const std::string& name, int code) {
  if (const std::optional<SudoCaller>& caller = sudo_caller(); caller && code == EACCES) {
    fail("cannot write to {} as {}, who called sudo: {}; choose another file, or unset SUDO_UID",
         name, caller->name, errno_text(code));
  }
  fail("cannot write to {}: {}; choose another file", name, errno_text(code));
}

}  // namespace

bool OutputFile::is_written_in_place(const std::string& path) {
  const CallersRights rights;
  const OutputPlace place = find_output_place(path);
  return place.error == 0 && place.plain_file.empty();
}

OutputFile::OutputFile(std::string path, mode_t mode) : path_(std::move(path)) {
  const CallersRights rights;
  OutputPlace place = find_output_place(path_);
  if (place.error != 0) fail_to_open(name(), place.error);
  if (place.plain_file.empty()) {
    open_in_place(place.descriptor);
  } else {
    create_draft(std::move(place.plain_file), mode);
  }
  if (!fd_) fail_to_open(name(), errno);
  // A file's header is at its very start, and is written again at the end.
  is_stream_ = path_ == kStandardOutput || lseek(fd(), 0, SEEK_CUR) != 0 ||
               (fcntl(fd(), F_GETFL) & O_APPEND) != 0;
}

// An inherited descriptor is shared, as the shell would share it: it keeps its position and its
// appending, and it may be a socket, which cannot be opened again.
void OutputFile::open_in_place(std::optional<int> descriptor) {
  const int flags = descriptor ? fcntl(*descriptor, F_GETFL) : 0;
  if (descriptor && path_ != kStandardOutput && (flags & O_ACCMODE) == O_RDONLY) {
    errno = EBADF;
    return;
  }
  // Opened anew, a pipe blocks even if the inherited descriptor does not.
  if (!descriptor || ((flags & O_NONBLOCK) != 0 && lseek(*descriptor, 0, SEEK_CUR) < 0)) {
    const std::string way = descriptor ? path_of_fd(*descriptor) : path_;
    fd_ = UniqueFd(open(way.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC | O_NOCTTY));
  }
  if (fd_ || !descriptor) return;
  fd_ = UniqueFd(fcntl(*descriptor, F_DUPFD_CLOEXEC, 0));
  if (fd_ && path_ != kStandardOutput && (flags & O_APPEND) == 0 && lseek(fd(), 0, SEEK_CUR) == 0)
    std::ignore = ftruncate(fd(), 0);  // which a device refuses
}

void OutputFile::create_draft(std::string target, mode_t mode) {
  const bool is_linked_file = target != path_ && path_exists(target);
  if (is_linked_file && faccessat(AT_FDCWD, target.c_str(), W_OK, AT_EACCESS) != 0) return;
  if (draft_.emplace(target, mode)) {
    target_ = std::move(target);
    fd_ = UniqueFd(fcntl(draft_->fd(), F_DUPFD_CLOEXEC, 0));
  } else if (is_linked_file && (errno == EACCES || errno == EROFS)) {
    draft_.reset();
    open_in_place(std::nullopt);  // the file may be written, though its folder may not
  }
}

OutputFile::~OutputFile() {
  if (former_stderr_ && std::uncaught_exceptions() > 0) dup2(former_stderr_.get(), STDERR_FILENO);
}

std::vector<int> OutputFile::inherited_descriptors() const {
  // Nothing reads data back from a terminal or from /dev/null.
  if (struct stat status{}; fstat(fd(), &status) != 0 || S_ISCHR(status.st_mode)) {
    return path_ == kStandardOutput ? std::vector{STDOUT_FILENO} : std::vector<int>();
  }
  std::vector<int> descriptors = list_numbered_entries("/proc/self/fd");
  if (descriptors.empty()) descriptors = {STDOUT_FILENO, STDERR_FILENO};
  std::erase_if(descriptors, [&](int other) {
    return other == STDIN_FILENO || !is_inherited(other) || !is_same_file(fd(), other) ||
           (fcntl(other, F_GETFL) & O_ACCMODE) == O_RDONLY;
  });
  return descriptors;
}

void OutputFile::keep_messages_out() {
  if (std::ranges::count(inherited_descriptors(), STDERR_FILENO) == 0) return;
  UniqueFd elsewhere(open("/dev/tty", O_WRONLY | O_CLOEXEC | O_NOCTTY));
  if (!elsewhere) elsewhere = UniqueFd(open("/dev/null", O_WRONLY | O_CLOEXEC));
  former_stderr_ = UniqueFd(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));
  if (!elsewhere || !former_stderr_) fail_errno("cannot keep messages out of {}", name());
  dup2(elsewhere.get(), STDERR_FILENO);
}

void OutputFile::keep_previous() const {
  const CallersRights rights;
  const std::string old_path = target_ + ".old";
  struct stat status{};
  if (is_in_place() || stat(target_.c_str(), &status) != 0 || status.st_size == 0) return;
  if (rename(target_.c_str(), old_path.c_str()) != 0 && errno != ENOENT) {
    fail_errno("cannot keep the previous {} as {}", target_, old_path);
  }
}

void OutputFile::commit() {
  if (!draft_) return;
  const CallersRights rights;
  if (!draft_->replace(target_)) fail_errno("cannot create {}", target_);
  if (!fd_) reopen_by_name(draft_->fd(), target_);  // whoever took it goes on writing
  draft_.reset();
}

}  // namespace kvmprof::inline base
