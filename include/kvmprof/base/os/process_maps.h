#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/address.h"

namespace kvmprof::inline base {

struct ProcessMapping {
  AddressRange range;
  bool readable = false;
  bool writable = false;
  bool executable = false;
  bool shared = false;
  uint64_t offset = 0;
  uint32_t device_major = 0;
  uint32_t device_minor = 0;
  uint64_t inode = 0;
  std::string path;  // empty for anonymous memory; keeps the kernel's " (deleted)"
};

// The text of /proc/PID/maps. A line that is no mapping is left out.
std::vector<ProcessMapping> parse_process_maps(std::string_view text);

}  // namespace kvmprof::inline base
