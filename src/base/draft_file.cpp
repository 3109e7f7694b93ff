#include "kvmprof/base/draft_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <random>

#include "kvmprof/base/error.h"

namespace kvmprof {
namespace {

bool is_written_in_place(const std::string& path) {
  if (path == "/dev/stdout" || path.starts_with("/dev/fd/") || path.starts_with("/proc/self/fd/")) {
    return true;
  }
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

}  // namespace

DraftFile::DraftFile(std::string path, mode_t mode) : path_(std::move(path)) {
  if (path_ == kStandardOutput) {
    fd_ = UniqueFd(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (is_written_in_place(path_)) {
    fd_ = UniqueFd(open(path_.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC | O_NOCTTY));
  } else {
    // mkostemp takes no mode.
    draft_ = fmt::format("{}.{:08x}", path_, std::random_device()());
    fd_ = UniqueFd(open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  }
  if (!fd_) fail_errno("cannot create {}", name());
}

DraftFile::~DraftFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void DraftFile::write(Bytes bytes) const {
  if (!write_fully(fd_.get(), bytes)) fail_errno("cannot write {}", name());
}

void DraftFile::commit() {
  if (!draft_.empty() && rename(draft_.c_str(), path_.c_str()) != 0)
    fail_errno("cannot create {}", path_);
  draft_.clear();
}

}  // namespace kvmprof
