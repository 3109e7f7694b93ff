#pragma once

#include <cstdint>
#include <string>

#include "kvmprof/base/os/file.h"

namespace kvmprof::perfdata {

// A file or a pipe, read in order. It is never mapped, since a file that shrinks would end the
// program with SIGBUS. Read errors throw Error.
class Input {
 public:
  Input(UniqueFd fd, std::string name);

  const std::string& name() const { return name_; }
  int fd() const { return fd_.get(); }
  bool is_file() const { return is_file_; }
  // As it was on opening; zero for a pipe.
  uint64_t size() const { return size_; }
  int64_t modified() const { return modified_; }
  uint32_t modified_ns() const { return modified_ns_; }
  uint64_t position() const { return position_; }

  // Confines a file's later reads to a part of it. A size of UINT64_MAX means all the rest.
  void select(uint64_t offset, uint64_t size);
  // Whether the file ended before that part did.
  bool ended_early() const { return ended_early_; }
  // Whether reading would return at once.
  bool ready() const;
  // Returns zero only at the end.
  size_t read_some(MutableBytes buffer);
  // Returns less only at the end.
  ByteBuffer read(size_t size);
  // For a file. Returns less if the file ends first.
  ByteBuffer read_at(uint64_t offset, uint64_t size) const;
  size_t read_at(uint64_t offset, MutableBytes buffer) const;

 private:
  UniqueFd fd_;
  std::string name_;
  bool is_file_ = false;
  uint64_t size_ = 0;
  int64_t modified_ = 0;
  uint32_t modified_ns_ = 0;
  uint64_t position_ = 0;
  uint64_t end_ = UINT64_MAX;
  bool ended_early_ = false;
};

}  // namespace kvmprof::perfdata
