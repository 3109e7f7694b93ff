#include "guest_kernels/shelved_bytes.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/nameless_file.h"

namespace kvmprof::resolve {
namespace {

constexpr uint64_t kShelfMemory = uint64_t{8} << 20;
// A file system gives back only whole blocks.
constexpr uint64_t kShelfBlock = 4096;

// A write beyond `ulimit -f` would end the program.
bool may_have_size(uint64_t size) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur;
}

}  // namespace

std::optional<uint64_t> Shelf::append(Bytes bytes) {
  if (!file_) file_ = make_nameless_file();
  if (!may_have_size(end_ + bytes.size()) ||
      lseek(file_.get(), static_cast<off_t>(end_), SEEK_SET) < 0 ||
      !write_fully(file_.get(), bytes)) {
    return std::nullopt;
  }
  return std::exchange(end_, end_ + align_up(bytes.size(), kShelfBlock));
}

ShelvedBytes::ShelvedBytes(std::shared_ptr<Shelf> shelf, Bytes bytes)
    : shelf_(std::move(shelf)), size_(bytes.size()) {
  if (shelf_->in_memory_ + size_ > kShelfMemory) offset_ = shelf_->append(bytes);
  if (offset_) return;
  held_.assign(bytes.begin(), bytes.end());
  shelf_->in_memory_ += size_;
}

ShelvedBytes::~ShelvedBytes() {
  shelf_->in_memory_ -= held_.size();
  if (!offset_) return;
  fallocate(shelf_->file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(*offset_), static_cast<off_t>(align_up(size_, kShelfBlock)));
}

ByteBuffer ShelvedBytes::read() const {
  if (!offset_) return held_;
  ByteBuffer bytes(size_);
  if (read_fully_at(shelf_->file_.get(), bytes, *offset_) != size_)
    fail_errno("cannot read from the folder for temporary files (TMPDIR)");
  return bytes;
}

}  // namespace kvmprof::resolve
