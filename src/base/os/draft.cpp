#include "kvmprof/base/os/draft.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include <fmt/core.h>

#include "kvmprof/base/os/stop_request.h"

namespace kvmprof::inline base {
namespace {

std::string folder_of_draft(const std::string& path) {
  return std::string(directory_name(path)) + "/";
}

// Gives the first name beside `path` that `take` could have, or none with errno set.
std::string take_temporary_name(const std::string& path, const auto& take) {
  for (auto number = static_cast<unsigned>(getpid());; ++number) {
    std::string name = fmt::format("{}.kvmprof-draft{}", folder_of_draft(path), number);
    if (take(name)) return name;
    if (errno != EEXIST) return {};
  }
}

}  // namespace

// Removes the name through its folder's descriptor, so that root may do so for sudo's caller.
class Draft::TemporaryName {
 public:
  explicit TemporaryName(std::string path)
      : path_(std::move(path)),
        entry_(base_name(path_)),
        folder_(open(folder_of_draft(path_).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
    for (std::atomic<const TemporaryName*>& slot : in_use()) {
      if (const TemporaryName* none = nullptr; slot.compare_exchange_strong(none, this)) break;
    }
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGALRM, SIGXFSZ}) {
      struct sigaction earlier{};
      if (sigaction(number, nullptr, &earlier) == 0 && earlier.sa_handler == SIG_DFL)
        std::signal(number, remove_all_and_die);
    }
  }
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;
  ~TemporaryName() {
    const int pending = errno;
    if (!is_given_up_) remove();
    for (std::atomic<const TemporaryName*>& slot : in_use()) {
      if (slot == this) slot = nullptr;
    }
    errno = pending;
  }

  const std::string& path() const { return path_; }
  // For when the file has been renamed: the name may be another's by now.
  void give_up() { is_given_up_ = true; }

 private:
  // A signal handler takes no argument. A thread has at most two drafts, and two threads write.
  static std::array<std::atomic<const TemporaryName*>, 8>& in_use() {
    static constinit std::array<std::atomic<const TemporaryName*>, 8> names{};
    return names;
  }
  static void remove_all_and_die(int number) {
    for (const std::atomic<const TemporaryName*>& slot : in_use()) {
      if (const TemporaryName* const name = slot) name->remove();
    }
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
  void remove() const { unlinkat(folder_.get(), entry_.c_str(), 0); }

  std::string path_;
  std::string entry_;
  UniqueFd folder_;
  bool is_given_up_ = false;
};

Draft::Draft(const std::string& path, mode_t mode)
    : fd_(open(folder_of_draft(path).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode)) {
  // Only /proc can give such a file a name.
  if (fd_ && path_exists(path_of_fd(fd()))) return;
  const HeldSignals held;
  std::string name = take_temporary_name(path, [&](const std::string& tried) {
    fd_ = UniqueFd(open(tried.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    return !!fd_;
  });
  if (fd_) temporary_ = std::make_unique<TemporaryName>(std::move(name));
}

Draft::~Draft() = default;

bool Draft::link_to(const std::string& path) const {
  return linkat(AT_FDCWD, path_of_fd(fd()).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

bool Draft::create(const std::string& path) {
  if (!temporary_) return link_to(path);
  if (!rename_unless_taken(temporary_->path(), path)) return false;
  temporary_->give_up();
  temporary_.reset();
  return true;
}

bool Draft::replace(const std::string& path) {
  if (create(path)) return true;
  if (errno != EEXIST) return false;
  // A link cannot replace a file, so there has to be a name for a moment.
  const HeldSignals held;
  const std::string name =
      temporary_
          ? temporary_->path()
          : take_temporary_name(path, [&](const std::string& tried) { return link_to(tried); });
  if (name.empty()) return false;
  const bool is_renamed = rename(name.c_str(), path.c_str()) == 0;
  const int pending = errno;
  if (!is_renamed) unlink(name.c_str());
  if (temporary_) temporary_->give_up();
  temporary_.reset();
  errno = pending;
  return is_renamed;
}

bool rename_unless_taken(const std::string& from, const std::string& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (errno != EINVAL && errno != ENOSYS) return false;
  // NFS and 9p lack that flag.
  if (struct stat status{}; lstat(to.c_str(), &status) == 0) {
    errno = EEXIST;
    return false;
  }
  return rename(from.c_str(), to.c_str()) == 0;
}

}  // namespace kvmprof::inline base
