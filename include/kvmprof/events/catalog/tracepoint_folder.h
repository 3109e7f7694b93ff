#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvmprof/events/catalog/event_catalog.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::events {

struct Tracepoint {
  std::string system;
  std::string name;
  uint64_t id = 0;

  std::string full_name() const { return system + ":" + name; }
};

constexpr std::string_view kUsualTracefs = "/sys/kernel/tracing";

// Where tracefs is mounted, whether or not this user may read it.
std::optional<std::string> find_tracefs();

// For root to run. The second lets this user's group read the folder.
std::string command_to_mount_tracefs();
std::string command_to_open_tracefs(std::string_view folder);

// A tracefs that this user can read.
class TracepointFolder {
 public:
  // Throws Error, with the remedy, when there is none.
  explicit TracepointFolder(const KernelFolders& folders);

  const std::string& path() const { return path_; }

  // Both parts may have wildcards. Sorted by system, then by name.
  std::vector<Tracepoint> find(const std::string& system, const std::string& name) const;

 private:
  [[noreturn]] void fail_for_rights() const;

  std::string path_;
};

// Metadata::tracing_data for the tracepoints among `events`; empty when there are none.
ByteBuffer read_tracing_data(std::span<const perfdata::Event> events,
                             const KernelFolders& folders = {});

}  // namespace kvmprof::events
