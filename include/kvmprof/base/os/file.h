// Owners of descriptors and mappings, and whole-file I/O.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kvmprof/base/bytes.h"

namespace kvmprof::inline base {

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

class MemoryMap {
 public:
  MemoryMap() = default;
  // Maps the start of `fd`. Is empty, with errno set, when the kernel refuses.
  MemoryMap(int fd, size_t size, int protection, int flags);
  MemoryMap(MemoryMap&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  MemoryMap& operator=(MemoryMap other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MemoryMap();

  MutableBytes bytes() const { return bytes_; }
  explicit operator bool() const { return !bytes_.empty(); }

 private:
  MutableBytes bytes_;
};

// Owns what a C library hands out: CHandle<Elf, elf_end>.
template <auto Release>
struct Releaser {
  void operator()(auto* handle) const { Release(handle); }
};
template <typename T, auto Release>
using CHandle = std::unique_ptr<T, Releaser<Release>>;

// A name that the user gave: it may be a pipe.
UniqueFd open_for_reading(const std::string& path);

// A name that a recording gave. Nothing but a regular file is opened, since opening a FIFO blocks
// and opening a device can have effects. Gives no descriptor, with errno set, on failure.
UniqueFd open_regular_file(const std::string& path);

// The same for a path inside `root`, which neither ".." nor a symbolic link can lead out of.
UniqueFd open_regular_file_in(const std::string& root, const std::string& path);
// A folder inside `root` in the same way, which serves only to reach what is in it.
UniqueFd open_folder_in(const std::string& root, const std::string& path);

// A path that reaches an open file even after it was deleted.
std::string path_of_fd(int fd);

uint64_t file_size(int fd);
bool is_directory(const std::string& path);
bool path_exists(const std::string& path);

// Fill `buffer` unless the input ends first, and return the count. Nothing means an error.
std::optional<size_t> read_fully(int fd, MutableBytes buffer);
std::optional<size_t> read_fully_at(int fd, MutableBytes buffer, uint64_t offset);

// False, with errno set, unless everything was written. After a request to stop, the main thread
// gives up on a reader that has stalled.
bool write_fully(int fd, Bytes bytes);

// Fails with a message that names the file.
std::string read_file(const std::string& path);
// Gives nothing when the file cannot be read, which is normal in /proc and /sys.
std::optional<std::string> try_read_file(const std::string& path);
// The first line of such a file, or an empty string.
std::string read_line(const std::string& path);
std::string read_link(const std::string& path);

// Sorted; empty when the folder cannot be read.
std::vector<std::string> list_directory(const std::string& path);
// The entries that are numbers, such as the pids in /proc, in rising order.
std::vector<int> list_numbered_entries(const std::string& path);
// std::filesystem takes no mode.
bool make_directories(const std::string& path, mode_t mode);

std::string_view base_name(std::string_view path);
std::string_view directory_name(std::string_view path);

}  // namespace kvmprof::inline base
