#include "output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "kvmprof/base/error.h"

namespace kvmprof {
namespace {

// A device, a FIFO or a name for a descriptor must not be renamed.
bool is_written_in_place(const std::string& path) {
  if (path == "/dev/stdout" || path.starts_with("/dev/fd/") || path.starts_with("/proc/self/fd/")) {
    return true;
  }
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

}  // namespace

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  if (path_ == kStandardOutput) {
    fd_ = UniqueFd(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (is_written_in_place(path_)) {
    fd_ = UniqueFd(open(path_.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC | O_NOCTTY));
  } else {
    temporary_path_ = path_ + ".XXXXXX";
    fd_ = UniqueFd(mkostemp(temporary_path_.data(), O_CLOEXEC));  // with mode 0600
  }
  if (!fd_) fail("cannot write to {}: {}; choose another file with -o", name(), errno_text(errno));
  if (isatty(fd_.get()) != 0) fail("{} is a terminal; redirect it, or name a file with -o", name());
  is_stream_ = path_ == kStandardOutput || lseek(fd_.get(), 0, SEEK_CUR) < 0;
}

OutputFile::~OutputFile() {
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

void OutputFile::commit() {
  if (temporary_path_.empty()) return;
  const std::string old_path = path_ + ".old";
  struct stat status{};
  const bool worth_keeping = stat(path_.c_str(), &status) == 0 && status.st_size > 0;
  if (worth_keeping && rename(path_.c_str(), old_path.c_str()) != 0) {
    fail_errno("cannot keep the previous {} as {}", path_, old_path);
  }
  if (rename(temporary_path_.c_str(), path_.c_str()) != 0) fail_errno("cannot create {}", path_);
  temporary_path_.clear();
}

}  // namespace kvmprof
