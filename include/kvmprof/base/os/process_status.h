#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvmprof::inline base {

// /proc/TID/status as it was when read. A thread that has gone has no fields.
class ProcessStatus {
 public:
  explicit ProcessStatus(int tid, std::string_view proc = "/proc");

  // Kernel threads and zombies have no mm.
  bool has_mm() const;
  // The first number of a field such as "Tgid" or "Uid".
  std::optional<uint32_t> number(std::string_view key) const;
  // The last one, which for "NStgid" is the pid that the process knows itself by.
  std::optional<uint32_t> last_number(std::string_view key) const;
  // Whether a mask such as "SigBlk" has the signal.
  bool lists(std::string_view key, int signal) const;

 private:
  std::string text_;
};

std::vector<int> threads_of(int pid);

}  // namespace kvmprof::inline base
