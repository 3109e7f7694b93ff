#include "read/input.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "kvmprof/base/address.h"
#include "kvmprof/base/error.h"

namespace kvmprof::perfdata {
namespace {

bool wait_for_input(int fd, int milliseconds) {
  pollfd request{.fd = fd, .events = POLLIN};
  return poll(&request, 1, milliseconds) > 0;
}

}  // namespace

Input::Input(UniqueFd fd, std::string name) : fd_(std::move(fd)), name_(std::move(name)) {
  struct stat status{};
  if (fstat(fd_.get(), &status) != 0) fail_errno("cannot read {}", name_);
  is_file_ = S_ISREG(status.st_mode);
  size_ = is_file_ ? static_cast<uint64_t>(status.st_size) : 0;
  modified_ = status.st_mtime;
  modified_ns_ = static_cast<uint32_t>(status.st_mtim.tv_nsec);
}

void Input::select(uint64_t offset, uint64_t size) {
  position_ = std::min(offset, size_);
  end_ = range_of(position_, size).end;
}

bool Input::ready() const { return is_file_ || wait_for_input(fd_.get(), 0); }

size_t Input::read_some(MutableBytes buffer) {
  const size_t wanted = std::min<uint64_t>(buffer.size(), end_ - position_);
  while (true) {
    const ssize_t count =
        is_file_ ? pread(fd_.get(), buffer.data(), wanted, static_cast<off_t>(position_))
                 : ::read(fd_.get(), buffer.data(), wanted);
    if (count >= 0) {
      if (count == 0 && wanted > 0 && end_ != UINT64_MAX) ended_early_ = true;
      position_ += static_cast<size_t>(count);
      return static_cast<size_t>(count);
    }
    if (errno != EINTR && errno != EAGAIN) fail_errno("cannot read {}", name_);
    wait_for_input(fd_.get(), -1);
  }
}

ByteBuffer Input::read(size_t size) {
  ByteBuffer bytes(size);
  size_t filled = 0;
  while (filled < size) {
    const size_t count = read_some(MutableBytes(bytes).subspan(filled));
    if (count == 0) break;
    filled += count;
  }
  bytes.resize(filled);
  return bytes;
}

ByteBuffer Input::read_at(uint64_t offset, uint64_t size) const {
  if (offset >= size_) return {};
  ByteBuffer bytes(std::min(size, size_ - offset));
  bytes.resize(read_at(offset, bytes));
  return bytes;
}

size_t Input::read_at(uint64_t offset, MutableBytes buffer) const {
  const std::optional<size_t> count = read_fully_at(fd_.get(), buffer, offset);
  if (!count) fail_errno("cannot read {}", name_);
  return *count;
}

}  // namespace kvmprof::perfdata
