#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/os/shared_library.h"
#include "kvmprof/perfdata/extensions/extension.h"

namespace kvmprof::disks {

using Disks = std::vector<perfdata::VmDescription::Disk>;

// The small VM of libguestfs, in which a guest's file systems are mounted so that the host's kernel
// never parses them. Its writes, such as a journal's replay, go to an overlay. A hostile file
// system may take it over, so its answers are untrusted.
class Appliance {
 public:
  // File systems by their mount points.
  using Mounts = std::map<std::string, std::string>;

  // Only loads the library. Fails, naming the package, without it.
  Appliance();
  Appliance(const Appliance&) = delete;
  Appliance& operator=(const Appliance&) = delete;
  ~Appliance();

  // Each disk has an absolute path and a format.
  void launch(const Disks& disks);
  // Those of each installed system; with none, each file system by itself.
  std::vector<Mounts> find_systems();
  // Replaces what was mounted. False when the root cannot be mounted.
  bool mount(const Mounts& mounts);
  // Nothing for what is no regular file.
  std::optional<uint64_t> size_of(const std::string& path);
  // Gives fewer bytes than asked for at the file's end, and none after an error.
  std::string read(const std::string& path, uint64_t offset, int size);
  // Fails if it has died, which to the other functions looks like missing files.
  void check_alive();

 private:
  template <typename Result, typename... Args>
  Result call(const char* name, Args... args) {
    return library_.function<Result(void*, Args...)>(name)(handle_, args...);
  }
  [[noreturn]] void fail_at(const std::string& step);

  SharedLibrary library_{"libguestfs.so.0"};
  void (*close_)(void*) = nullptr;
  void* handle_ = nullptr;
};

}  // namespace kvmprof::disks
