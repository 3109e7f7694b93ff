#pragma once

#include <memory>
#include <string>

#include "kvmprof/base/os/file.h"

namespace kvmprof::inline base {

// A new file that gets its name when it is ready. Until then it has none, so that nothing stays
// behind however the process ends. Where the file system cannot do that, it has a temporary name,
// which the destructor removes, and so does a signal that asks the process to end.
class Draft {
 public:
  // `path` says where the file will lie. Has no descriptor, with errno set, on failure.
  Draft(const std::string& path, mode_t mode);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  explicit operator bool() const { return !!fd_; }
  int fd() const { return fd_.get(); }

  // Each gives the file its name, or is false with errno set. The second fails if that is taken.
  bool replace(const std::string& path);
  bool create(const std::string& path);

 private:
  class TemporaryName;

  bool link_to(const std::string& path) const;

  UniqueFd fd_;
  std::unique_ptr<TemporaryName> temporary_;
};

// False, with errno set, on failure: EEXIST if anything has the new name.
bool rename_unless_taken(const std::string& from, const std::string& to);

}  // namespace kvmprof::inline base
