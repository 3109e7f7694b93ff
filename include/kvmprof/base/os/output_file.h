#pragma once

#include <string>

#include "kvmprof/base/os/file.h"

namespace kvmprof::inline base {

// The file that a command makes; under sudo, with the calling user's rights. It starts out under a
// temporary name, so that a run which fails leaves an earlier file as it was. Failures throw Error.
class OutputFile {
 public:
  static constexpr std::string_view kStandardOutput = "-";
  static constexpr mode_t kPrivate = 0600;
  static constexpr mode_t kAsUmaskAllows = 0666;

  explicit OutputFile(std::string path, mode_t mode = kPrivate);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  std::string name() const { return path_ == kStandardOutput ? "standard output" : path_; }
  int fd() const { return fd_.get(); }
  UniqueFd take_fd() { return std::move(fd_); }
  // Whether the file can only be appended to.
  bool is_stream() const { return is_stream_; }
  // A device, a FIFO or a descriptor, on which keep_previous() and commit() have no effect.
  bool is_in_place() const { return is_in_place_; }

  // Adds ".old" to what has the file's name.
  void keep_previous() const;
  // Gives the file its name.
  void commit();

 private:
  void create_draft(mode_t mode);

  std::string path_;
  std::string draft_path_;
  UniqueFd fd_;
  bool is_stream_ = false;
  bool is_in_place_ = false;
};

// Deletes such a file, with the same rights. False, with errno set, on failure.
bool remove_output(const std::string& path) noexcept;

}  // namespace kvmprof::inline base
