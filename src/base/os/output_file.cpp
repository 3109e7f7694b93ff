#include "kvmprof/base/os/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/sudo.h"

namespace kvmprof::inline base {
namespace {

// A device, a FIFO or a name for a descriptor must not be renamed.
bool is_written_in_place(const std::string& path) {
  if (path == OutputFile::kStandardOutput || path == "/dev/stdout" ||
      path.starts_with("/dev/fd/") || path.starts_with("/proc/self/fd/")) {
    return true;
  }
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

// A rename would only replace a symbolic link, but whoever named the link meant its target.
bool is_link_to_forbidden_file(const std::string& path) {
  return !read_link(path).empty() && faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 &&
         errno == EACCES;
}

[[noreturn]] void fail_to_open(const std::string& name, int code) {
  if (const std::optional<SudoCaller>& caller = sudo_caller(); caller && code == EACCES) {
    fail("cannot write to {} as {}, who called sudo: {}; choose another file, or unset SUDO_UID",
         name, caller->name, errno_text(code));
  }
  fail("cannot write to {}: {}; choose another file", name, errno_text(code));
}

}  // namespace

OutputFile::OutputFile(std::string path, mode_t mode) : path_(std::move(path)) {
  const CallersRights rights;
  is_in_place_ = is_written_in_place(path_);
  if (path_ == kStandardOutput) {
    fd_ = UniqueFd(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (is_in_place_) {
    fd_ = UniqueFd(open(path_.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC | O_NOCTTY));
  } else if (!is_link_to_forbidden_file(path_)) {
    create_draft(mode);
  }
  if (!fd_) fail_to_open(name(), errno);
  is_stream_ = path_ == kStandardOutput || lseek(fd_.get(), 0, SEEK_CUR) < 0;
}

// mkostemp has no choice of mode.
void OutputFile::create_draft(mode_t mode) {
  for (auto number = static_cast<unsigned>(getpid()); !fd_; ++number) {
    draft_path_ = fmt::format("{}.new{}", path_, number);
    fd_ = UniqueFd(open(draft_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!fd_ && errno != EEXIST) return;
  }
}

OutputFile::~OutputFile() {
  if (!draft_path_.empty()) remove_output(draft_path_);
}

void OutputFile::keep_previous() const {
  const CallersRights rights;
  const std::string old_path = path_ + ".old";
  struct stat status{};
  const bool worth_keeping =
      !is_in_place_ && stat(path_.c_str(), &status) == 0 && status.st_size > 0;
  if (worth_keeping && rename(path_.c_str(), old_path.c_str()) != 0) {
    fail_errno("cannot keep the previous {} as {}", path_, old_path);
  }
}

void OutputFile::commit() {
  if (draft_path_.empty()) return;
  const CallersRights rights;
  if (rename(draft_path_.c_str(), path_.c_str()) != 0) fail_errno("cannot create {}", path_);
  draft_path_.clear();
}

bool remove_output(const std::string& path) noexcept {
  try {
    const CallersRights rights;
    return unlink(path.c_str()) == 0;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace kvmprof::inline base
