#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/address.h"
#include "kvmprof/base/shared_bytes.h"
#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/header/metadata.h"

#include "destinations/open_waits.h"
#include "jit/living_jit_names.h"

namespace kvmprof::record {

// Items for ranges of addresses, less those that a later one covers wholly. Replaying the rest in
// their order gives the same address space.
template <typename T>
class RangeMap {
 public:
  void add(AddressRange range, T item) {
    erase(range);
    layers_.insert_or_assign({range.start, range.end}, Layer{++count_, std::move(item)});
  }

  void erase(AddressRange range) {
    auto layer = layers_.lower_bound({range.start, 0});
    while (layer != layers_.end() && layer->first.first < range.end) {
      layer = layer->first.second <= range.end ? layers_.erase(layer) : std::next(layer);
    }
  }

  void for_each(const auto& visit) const {
    std::vector<const Layer*> in_order;
    in_order.reserve(layers_.size());
    for (const auto& [range, layer] : layers_) in_order.push_back(&layer);
    std::ranges::sort(in_order, {}, &Layer::number);
    for (const Layer* const layer : in_order) visit(layer->item);
  }

 private:
  struct Layer {
    uint64_t number;
    T item;
  };

  std::map<std::pair<uint64_t, uint64_t>, Layer> layers_;
  uint64_t count_ = 0;
};

// Of all records so far, those that later samples still depend on. A file that begins with them
// reads as if all that went before were in it. A copy shares the large ones.
class RotationPreamble {
 public:
  // A thread is still sampled for a moment after its exit record.
  static constexpr uint64_t kAfterlifeNs = 1'000'000'000;

  explicit RotationPreamble(std::vector<perfdata::Event> events);

  // As a RoundSorter delivers them.
  void add(const perfdata::Record& record, Bytes encoded);
  // In pieces of whole records.
  void write_to(const std::function<void(Bytes)>& write) const;
  // Forgets what has ended. Only records move this object's time on, so it has to be told when none
  // has come for longer than an afterlife. `is_gone` finds the threads whose exit records were
  // lost.
  void prepare_switch(bool follows_a_lull, const std::function<bool(int32_t tid)>& is_gone);

  // Whether all that happened at this time is in, along with its last samples.
  bool has_passed(uint64_t time) const {
    return time + kAfterlifeNs < now_ || (is_in_lull_ && time <= now_);
  }
  bool has_process(int32_t pid) const { return processes_.contains(pid); }
  // The paths and build ids of what the host's living processes map.
  std::set<std::pair<std::string_view, BuildId>> mapped_files() const;
  // Only the synthesizer that wrote an identity knows when no later map will rely on it.
  void forget_file(const std::string& path, const perfdata::Inode& inode);
  void forget_guest(int32_t machine);
  // No record tells of a cgroup's end, so each is looked for at each switch.
  void forget_cgroups(const std::function<bool(uint64_t id, const std::string& path)>& is_gone,
                      const std::function<void(uint64_t id)>& on_forgotten);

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
    bool was_missed = false;  // at the last switch
    ByteBuffer namespaces;
  };
  struct Cgroup {
    std::string path;
    bool was_missed = false;
  };
  // A fork copies the pointers alone.
  using Maps = RangeMap<std::shared_ptr<const Map>>;

  struct MmRecords {
    RangeMap<ByteBuffer> maps;
    ByteBuffer jit_names;
    RangeMap<ByteBuffer> generated_code;
  };
  // A probe sends each once for a boot, so any later mm of that boot may need it.
  struct GuestFile {
    SharedBytes excerpt;
    std::map<uint64_t, SharedBytes> code;  // by offset
    bool is_of_earlier_boot = false;
  };
  struct Guest {
    ByteBuffer description;
    ByteBuffer given;  // symbols from the user, and the maps that perf goes by
    ByteBuffer stack_method;
    ByteBuffer resources;
    // A kernel stays after its end, which tells a reader to take no other symbols for the guest.
    ByteBuffer kernel;
    RangeMap<ByteBuffer> code;
    std::pair<uint64_t, BuildId> boot;  // the kernel's address and build
    uint64_t boot_time = 0;
    std::map<uint64_t, GuestFile> files;
    std::map<uint64_t, MmRecords> mms;
    OpenWaits waits;
  };

  void add_sideband(const perfdata::Sideband& sideband, Bytes encoded);
  void add_extension(const perfdata::Extension& extension, Bytes encoded);
  void add_wait(const perfdata::Record& record, Bytes encoded);
  void add_map(const perfdata::MmapRecord& map, Bytes encoded);
  void add_task(const perfdata::TaskRecord& task, uint64_t time);
  void add_code(const perfdata::GuestCode& code, Bytes encoded);
  GuestFile& use_file(int32_t machine, uint64_t file);
  void forget_the_dead();
  BuildId identity_of(const std::string& path, const perfdata::Inode& inode) const;

  void encode_map(int32_t pid, const Map& map, ByteBuffer& out) const;

  std::vector<perfdata::Event> events_;
  std::optional<size_t> wait_event_;  // of guests' tasks
  std::map<FileKey, BuildId> identities_;
  ByteBuffer traits_;
  ByteBuffer kernel_maps_;
  RangeMap<ByteBuffer> kernel_symbols_;
  std::map<uint64_t, Cgroup> cgroups_;
  std::map<int32_t, Thread> threads_;
  absl::flat_hash_map<int32_t, Maps> processes_;
  LivingJitNames jit_names_;
  std::map<uint64_t, SharedBytes> symbol_tables_;
  std::map<int32_t, Guest> guests_;
  uint64_t now_ = 0;  // the time of the newest record
  uint64_t last_sweep_ = 0;
  bool is_in_lull_ = false;
};

// For prepare_switch().
bool thread_is_gone(int32_t tid);

}  // namespace kvmprof::record
