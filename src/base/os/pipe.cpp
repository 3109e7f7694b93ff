#include "kvmprof/base/os/pipe.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <span>

#include "kvmprof/base/os/file.h"

namespace kvmprof::inline base {

bool is_pipe(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
}

std::optional<std::string> peek_into_pipe(int fd, size_t size) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return std::nullopt;
  const UniqueFd reading_end(ends[0]);
  const UniqueFd writing_end(ends[1]);
  const ssize_t copied = tee(fd, writing_end.get(), size, SPLICE_F_NONBLOCK);
  if (copied < 0) return std::nullopt;
  std::string start(static_cast<size_t>(copied), '\0');
  if (!read_fully(reading_end.get(), std::as_writable_bytes(std::span(start)))) return std::nullopt;
  return start;
}

}  // namespace kvmprof::inline base
