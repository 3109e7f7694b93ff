#include "kvmprof/base/os/reopen.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kvmprof/base/os/file.h"

namespace kvmprof::inline base {

void reopen_by_name(int fd, const std::string& path) {
  const UniqueFd pinned(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (!is_same_file(pinned.get(), fd)) return;
  const UniqueFd named(open(path_of_fd(pinned.get()).c_str(), O_RDWR | O_CLOEXEC));
  if (!named || lseek(named.get(), lseek(fd, 0, SEEK_CUR), SEEK_SET) < 0) return;
  for (const int other : list_numbered_entries("/proc/self/fd")) {
    if (other != named.get() && is_same_file(other, fd)) dup3(named.get(), other, O_CLOEXEC);
  }
}

bool is_same_file(int fd, int other) {
  struct stat one{};
  struct stat two{};
  return fstat(fd, &one) == 0 && fstat(other, &two) == 0 && one.st_dev == two.st_dev &&
         one.st_ino == two.st_ino;
}

}  // namespace kvmprof::inline base
