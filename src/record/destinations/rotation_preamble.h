#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/header/metadata.h"

#include "destinations/range_map.h"

namespace kvmprof::record {

// Of all records so far, those that later samples still depend on. A file that begins with them
// reads as if all that went before were in it.
class RotationPreamble {
 public:
  explicit RotationPreamble(std::vector<perfdata::Event> events) : events_(std::move(events)) {}

  // As a RoundSorter delivers them.
  void add(const perfdata::Record& record, Bytes encoded);
  ByteBuffer encode() const;

  // Whether all that happened at this time is in, along with its last samples.
  bool has_passed(uint64_t time) const;
  bool has_process(int32_t pid) const { return processes_.contains(pid); }
  // The paths and build ids of what the host's living processes map.
  std::set<std::pair<std::string_view, BuildId>> mapped_files() const;
  // Only the synthesizer that wrote an identity knows when no later map will rely on it.
  void forget_file(const std::string& path, const perfdata::Inode& inode);
  void forget_guest(int32_t machine);

 private:
  // The machine, the path and the inode.
  using FileKey = std::tuple<int32_t, std::string, perfdata::Inode>;

  struct Map {
    perfdata::MmapRecord record;  // without its path
    std::string path;
    BuildId identity;  // of its file when it was mapped
  };
  struct Thread {
    int32_t pid = 0;
    std::optional<std::string> name;
    std::optional<uint64_t> exit_time;
  };
  // A fork copies the pointers alone.
  using Maps = RangeMap<std::shared_ptr<const Map>>;

  struct Guest {
    ByteBuffer description;
    ByteBuffer given;  // symbols from the user, and the maps that perf goes by
    ByteBuffer stack_method;
    // A kernel stays after its end, which tells a reader to take no other symbols for the guest.
    ByteBuffer kernel;
    RangeMap<ByteBuffer> code;
    std::map<uint64_t, RangeMap<ByteBuffer>> mms;
  };

  void add_sideband(const perfdata::Sideband& sideband, Bytes encoded);
  void add_extension(const perfdata::Extension& extension, Bytes encoded);
  void add_map(const perfdata::MmapRecord& map, Bytes encoded);
  void add_task(const perfdata::TaskRecord& task, uint64_t time);
  void add_code(const perfdata::GuestCode& code, Bytes encoded);
  void forget_the_dead();
  BuildId identity_of(const std::string& path, const perfdata::Inode& inode) const;

  void encode_map(int32_t pid, const Map& map, ByteBuffer& out) const;

  std::vector<perfdata::Event> events_;
  std::map<FileKey, BuildId> identities_;
  ByteBuffer traits_;
  ByteBuffer kernel_maps_;
  RangeMap<ByteBuffer> kernel_symbols_;
  std::map<int32_t, Thread> threads_;
  absl::flat_hash_map<int32_t, Maps> processes_;
  std::map<int32_t, Guest> guests_;
  uint64_t now_ = 0;  // the time of the newest record
  uint64_t last_sweep_ = 0;
};

}  // namespace kvmprof::record
