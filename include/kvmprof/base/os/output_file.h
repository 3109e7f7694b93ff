#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/os/draft.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof::inline base {

// The file that a command makes; under sudo, with the calling user's rights. A plain file starts
// out as a draft, so that a run which fails leaves an earlier file as it was. A link stands for its
// target. All else is written in place. Failures throw Error.
class OutputFile {
 public:
  static constexpr std::string_view kStandardOutput = "-";
  static constexpr mode_t kPrivate = 0600;
  static constexpr mode_t kAsUmaskAllows = 0666;

  explicit OutputFile(std::string path, mode_t mode = kPrivate);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // Whether `path` leads to a device, a FIFO, a descriptor or a file that is mounted by itself.
  static bool is_written_in_place(const std::string& path);

  std::string name() const { return path_ == kStandardOutput ? "standard output" : path_; }
  // Where the links lead, for a file that is not written in place.
  const std::string& target() const { return target_; }
  int fd() const { return fd_.get(); }
  UniqueFd take_fd() { return std::move(fd_); }
  // Whether the file can only be appended to.
  bool is_stream() const { return is_stream_; }
  // Then keep_previous() and commit() have no effect.
  bool is_in_place() const { return target_.empty(); }

  // The descriptors that a child would inherit, and through which it would write into the data.
  std::vector<int> inherited_descriptors() const;
  // If stderr is one of them, sends it to the terminal, or else nowhere. It comes back only for an
  // error that ends this object's life.
  void keep_messages_out();

  // Adds ".old" to what has the file's name.
  void keep_previous() const;
  // Gives the file its name.
  void commit();

 private:
  void open_in_place(std::optional<int> descriptor);
  void create_draft(std::string target, mode_t mode);

  std::string path_;
  std::string target_;
  std::optional<Draft> draft_;
  UniqueFd fd_;
  UniqueFd former_stderr_;
  bool is_stream_ = false;
};

}  // namespace kvmprof::inline base
