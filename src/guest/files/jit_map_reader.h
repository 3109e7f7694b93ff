#pragma once

#include <optional>
#include <string>

#include "tasks/executable_vmas.h"

namespace kvmprof::guest {

// Follows the /tmp/perf-PID.map of one process, as that process's namespaces show it.
class JitMapReader {
 public:
  static constexpr uint64_t kMaxSize = uint64_t{32} << 20;

  struct News {
    std::string lines;
    bool replaces = false;  // earlier lines no longer hold
    bool is_lost = false;   // it is too large, or no longer to be found
    uint64_t missing_size = 0;
  };

  // The whole lines that the file has gained since the last call.
  News read(const LinuxKernel& kernel, const ProgramLayout& layout, const GuestMm& mm);
  bool has_given_names() const { return position_ > 0; }

 private:
  GuestVirtual inode_;
  uint64_t position_ = 0;
  std::string last_bytes_;  // before `position_`; a file that was written anew has others
};

}  // namespace kvmprof::guest
