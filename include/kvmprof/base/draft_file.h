#pragma once

#include <sys/types.h>

#include <string>

#include "kvmprof/base/file.h"

namespace kvmprof {

// A file that is written under a temporary name, so that a failure leaves an earlier one alone.
// A device, a FIFO or a name for a descriptor is written in place. Errors throw Error.
class DraftFile {
 public:
  static constexpr std::string_view kStandardOutput = "-";

  // The umask applies to `mode`.
  DraftFile(std::string path, mode_t mode);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  std::string name() const { return path_ == kStandardOutput ? "standard output" : path_; }
  int fd() const { return fd_.get(); }
  void write(Bytes bytes) const;
  // Gives the file its name.
  void commit();

 private:
  std::string path_;
  std::string draft_;
  UniqueFd fd_;
};

}  // namespace kvmprof
