#pragma once

#include <string>

#include "kvmprof/base/file.h"

namespace kvmprof {

// Where a recording goes. A file starts out under a temporary name, so that a run which fails to
// start leaves earlier recordings as they were.
class OutputFile {
 public:
  static constexpr std::string_view kStandardOutput = "-";

  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  std::string name() const { return path_ == kStandardOutput ? "standard output" : path_; }
  // Whether it takes the pipe format.
  bool is_stream() const { return is_stream_; }
  UniqueFd take_fd() { return std::move(fd_); }
  // Gives the file its name. What had that name gets ".old" added.
  void commit();

 private:
  std::string path_;
  std::string temporary_path_;
  UniqueFd fd_;
  bool is_stream_ = false;
};

}  // namespace kvmprof
