#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::output {

// `report --tasks` and `--mmaps`: the last thread of the host that had each tid, under its parent.
// The resolver's own list will not do, since it forgets threads that have ended.
class TaskTree : public resolve::SampleSink {
 public:
  explicit TaskTree(bool with_maps);

  void on_sideband(const perfdata::Record& record, const perfdata::Sideband& decoded,
                   Name comm) override;
  void print(Output& out) const;

 private:
  struct Node {
    int32_t pid = -1;
    int32_t parent = -1;  // a tid
    std::string comm;     // empty until a record tells
    std::shared_ptr<resolve::AddressSpace> maps;
  };

  struct MapFacts {
    uint64_t start = 0;
    uint64_t file_offset = 0;
    uint64_t inode = 0;
    std::string rights;
    std::string path;
  };

  Node& node(int32_t pid, int32_t tid);
  void add_child(const perfdata::TaskRecord& task);
  void add_map(const perfdata::MmapRecord& map);
  void print_node(int32_t tid, size_t depth, Output& out) const;

  bool with_maps_;
  absl::flat_hash_map<int32_t, Node> nodes_;  // by tid
  std::vector<MapFacts> facts_;
};

}  // namespace kvmprof::output
