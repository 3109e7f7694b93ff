#pragma once

#include <algorithm>
#include <string>

#include "kvmprof/base/os/file.h"
#include "kvmprof/symbols/jit/runtime_files.h"

namespace kvmprof::record {

// A file that its writer appends to, and now and then writes anew.
class GrowingFile {
 public:
  static constexpr uint64_t kLargestPiece = uint64_t{16} << 20;

  struct Piece {
    std::string bytes;
    uint64_t written = 0;     // on the wall clock: none of the bytes is newer
    bool is_restart = false;  // what was taken before is gone
    bool is_last = false;
  };

  explicit GrowingFile(UniqueFd file)
      : file_(std::move(file)),
        first_size_(file_size(file_.get())),
        first_written_(symbols::last_written(file_.get())) {}

  int fd() const { return file_.get(); }
  uint64_t taken() const { return taken_; }

  // What follows the part that was taken. The first piece ends where the file did on opening.
  Piece peek() {
    const uint64_t size = file_size(fd());
    Piece piece{.is_restart = was_written_anew(size)};
    if (piece.is_restart) take_up_to(0);
    const uint64_t first = std::exchange(first_size_, 0);
    const bool is_first = taken_ == 0 && first > 0 && first < size;
    piece.bytes = read(taken_, std::min((is_first ? first : size) - taken_, kLargestPiece));
    piece.written = is_first ? first_written_ : symbols::last_written(fd());
    piece.is_last = !is_first && size - taken_ <= kLargestPiece;
    return piece;
  }

  void take_up_to(uint64_t offset) {
    constexpr uint64_t kRemembered = 256;
    taken_ = offset;
    last_taken_ = read(offset - std::min(offset, kRemembered), std::min(offset, kRemembered));
  }
  // Leaves out all that the file holds now. The same bytes count if they are written again.
  void skip_all() {
    take_up_to(skipped_ = file_size(fd()));
    first_size_ = 0;
    first_written_ = symbols::last_written(fd());
  }

 private:
  bool was_written_anew(uint64_t size) {
    const bool is_repeat = size == skipped_ && symbols::last_written(fd()) != first_written_;
    const bool is_new = size < taken_ || (skipped_ > 0 && is_repeat) ||
                        read(taken_ - last_taken_.size(), last_taken_.size()) != last_taken_;
    if (is_new) skipped_ = 0;
    return is_new;
  }

  std::string read(uint64_t offset, uint64_t size) const {
    std::string bytes(size, '\0');
    bytes.resize(read_fully_at(fd(), std::as_writable_bytes(std::span(bytes)), offset).value_or(0));
    return bytes;
  }

  UniqueFd file_;
  uint64_t first_size_;
  uint64_t first_written_;
  uint64_t taken_ = 0;
  uint64_t skipped_ = 0;
  std::string last_taken_;
};

}  // namespace kvmprof::record
