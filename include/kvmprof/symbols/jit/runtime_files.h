#pragma once

#include <optional>
#include <string>

#include "kvmprof/base/os/file.h"

namespace kvmprof::symbols {

// A file's time comes from a clock that lags by up to a tick, and a process's start is in ticks.
inline constexpr uint64_t kFileClockLagNs = 20'000'000;

// On the wall clock, in nanoseconds.
uint64_t last_written(int fd);
// The same for the start of the process that has this pid now.
std::optional<uint64_t> process_start(int32_t pid);

// For a mapping's path: memory that no file stands behind.
bool is_anonymous(std::string_view path);
// For the same: a file that may be no more than memory for generated code, as when a runtime maps
// its code twice, once to write and once to run it.
bool may_be_code_memory(std::string_view path, uint32_t mapping_flags);

std::string jit_map_path(int32_t pid);

// Where a running process puts its JIT map. In a container that is another /tmp, and another pid.
// The process controls that folder, so it must not get root to read what it could not.
class RuntimeFiles {
 public:
  // Nothing if the thread is gone, or may not be looked at. Keeps a container's /tmp in being.
  static std::optional<RuntimeFiles> of_thread(int32_t tid);
  // For a process that is gone: as if it had been ours.
  static RuntimeFiles of_own_process(int32_t pid);

  // No descriptor, with errno set, on failure. EPERM means that the owner does not fit.
  UniqueFd open_map() const;
  // Passes on a file of the process's user, or one of root's that anybody may read.
  UniqueFd if_owner_fits(UniqueFd file) const;
  // As the user would type it.
  const std::string& map_path() const { return map_path_; }

 private:
  RuntimeFiles(int32_t tid, uint32_t user, std::string map_path)
      : tid_(tid), user_(user), map_path_(std::move(map_path)) {}

  int32_t tid_;
  uint32_t user_;
  std::string map_path_;
  UniqueFd own_tmp_;  // none if it is ours too
};

}  // namespace kvmprof::symbols
