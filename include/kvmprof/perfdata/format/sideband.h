// The records that describe what runs, between the samples.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "kvmprof/base/build_id.h"
#include "kvmprof/perfdata/format/sample.h"

namespace kvmprof::perfdata {

// How MMAP2 tells files apart when it carries no build id.
struct Inode {
  uint32_t major = 0;
  uint32_t minor = 0;
  uint64_t number = 0;
  uint64_t generation = 0;

  auto operator<=>(const Inode&) const = default;
};

struct MmapRecord {
  CpuMode mode = CpuMode::User;
  int32_t pid = 0;  // the machine, for a kernel's map
  int32_t tid = 0;
  uint64_t start = 0;
  uint64_t size = 0;
  uint64_t file_offset = 0;
  bool executable = true;
  bool is_mmap2 = false;  // only then are the next four known
  Inode inode;
  BuildId build_id;  // takes the place of the inode
  uint32_t protection = 0;
  uint32_t flags = 0;
  std::string_view path;
};

struct CommRecord {
  int32_t pid = 0;
  int32_t tid = 0;
  bool exec = false;
  std::string_view name;
};

struct TaskRecord {
  bool exit = false;  // otherwise a fork
  int32_t pid = 0;
  int32_t parent_pid = 0;
  int32_t tid = 0;
  int32_t parent_tid = 0;
  uint64_t time = 0;
  bool already_running = false;  // synthesized from /proc, so the parent's maps are not the child's
};

struct LostRecord {
  bool only_samples = false;  // LOST_SAMPLES rather than LOST
  uint64_t id = 0;
  uint64_t count = 0;
};

struct SwitchRecord {
  bool out = false;
  bool preempted = false;
  bool cpu_wide = false;  // only then is the other thread known
  int32_t other_pid = 0;
  int32_t other_tid = 0;
};

// Kernel code that is in no image, such as a BPF program.
struct KsymbolRecord {
  uint64_t start = 0;
  uint32_t size = 0;
  uint16_t kind = 0;
  bool removed = false;
  std::string_view name;
};

// The path of a cgroup that samples name by its id. Nothing tells of a cgroup's end.
struct CgroupRecord {
  uint64_t id = 0;
  std::string_view path;
};

// A thread's namespaces, each known by the inode that /proc/PID/ns leads to.
struct NamespacesRecord {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"net", "uts", "ipc", "pid", "user", "mnt", "cgroup"});
  static constexpr size_t kCgroup = 6;

  struct Link {
    uint64_t device = 0;
    uint64_t inode = 0;
  };

  int32_t pid = 0;
  int32_t tid = 0;
  size_t count = kNames.size();  // of the links that are known
  std::array<Link, kNames.size()> links{};
};

struct Sideband {
  SampleId id;
  std::variant<MmapRecord, CommRecord, TaskRecord, LostRecord, SwitchRecord, KsymbolRecord,
               CgroupRecord, NamespacesRecord>
      what;
};

bool is_sideband(RecordType type);

// Gives nothing for a record that is too short. Names point into the record.
std::optional<Sideband> decode_sideband(const Record& record, const Attr& attr, std::endian order);

// Appends a whole record, ending in the sample id that `attr` asks for.
void encode_sideband(const Sideband& sideband, const Attr& attr, ByteBuffer& out);

}  // namespace kvmprof::perfdata
