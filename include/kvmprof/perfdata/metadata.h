// All that a recording says besides its records.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/build_id.h"
#include "kvmprof/perfdata/attr.h"
#include "kvmprof/perfdata/record.h"

namespace kvmprof {

struct Event {
  Attr attr;
  std::string name;  // never empty: made from the attr when the file has none
  std::vector<uint64_t> ids;
  size_t leader = 0;       // its own index unless it follows another in a group
  size_t group_size = 1;   // on a leader: the members, itself included, which follow it directly
  std::string group_name;  // on a leader; empty for an anonymous group
};

struct BuildIdEntry {
  int32_t machine = kHostMachine;
  CpuMode mode = CpuMode::User;
  BuildId build_id;
  std::string path;
};

struct TimeSpan {
  uint64_t first = 0;
  uint64_t last = 0;
};

struct Metadata {
  std::endian order = std::endian::native;
  std::vector<Event> events;
  std::vector<BuildIdEntry> build_ids;
  std::string hostname;
  std::string os_release;
  std::string arch;
  std::string cpu_id;
  std::vector<std::string> command_line;
  std::optional<TimeSpan> sample_times;
  ByteBuffer tracing_data;
};

}  // namespace kvmprof
