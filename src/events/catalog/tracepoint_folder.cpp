#include "kvmprof/events/catalog/tracepoint_folder.h"

#include <linux/perf_event.h>
#include <unistd.h>

#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

// From libtracefs, whose header does not compile as C++ in version 1.6.
extern "C" const char* tracefs_tracing_dir();
extern "C" int tracefs_tracing_dir_is_mounted(bool mount, const char** path);

namespace kvmprof::events {
namespace {

std::string find_or_mount_tracefs() {
  if (const char* const folder = tracefs_tracing_dir()) return folder;
  if (errno == ENODEV || errno == ENOENT) {
    fail("tracepoints need tracefs, which this kernel lacks; use one built with CONFIG_FTRACE");
  }
  fail("tracepoints need tracefs, which cannot be mounted: {}; run as root, or run '{}'",
       errno_text(errno), command_to_mount_tracefs());
}

// A plain name needs no listing, which matters in a folder of a thousand system calls.
std::vector<std::string> matching_entries(const std::string& folder, const std::string& pattern) {
  if (pattern.find_first_of("*?[") == std::string::npos) return {pattern};
  std::vector<std::string> names = list_directory(folder);
  std::erase_if(names, [&](const std::string& name) { return !matches_glob(pattern, name); });
  return names;
}

// An event that was renamed has only its id left, and finding that takes a search of all of them.
std::vector<Tracepoint> tracepoints_of(std::set<uint64_t> wanted,
                                       std::span<const perfdata::Event> events,
                                       const TracepointFolder& tracefs) {
  std::vector<Tracepoint> found;
  const auto search = [&](const std::string& system, const std::string& name) {
    if (wanted.empty()) return;
    for (Tracepoint& tracepoint : tracefs.find(system, name)) {
      if (wanted.erase(tracepoint.id) > 0) found.push_back(std::move(tracepoint));
    }
  };
  for (const perfdata::Event& event : events) {
    const std::vector<std::string_view> parts = split(event.name, ':');
    if (parts.size() >= 2) search(std::string(parts[0]), std::string(parts[1]));
  }
  search("*", "*");
  if (!wanted.empty()) {
    fail("no tracepoint has the id {}; 'kvmprof list tracepoint' shows their names",
         *wanted.begin());
  }
  return found;
}

}  // namespace

std::optional<std::string> find_tracefs() {
  static const char* folder = nullptr;  // libtracefs allocates the text, and never frees it
  if (tracefs_tracing_dir_is_mounted(false, &folder) != 1) return std::nullopt;
  return folder;
}

std::string command_to_mount_tracefs() {
  return fmt::format("sudo mount -t tracefs tracefs {}", kUsualTracefs);
}

std::string command_to_open_tracefs(std::string_view folder) {
  return fmt::format("sudo mount -o remount,mode=750,gid={} {}", getgid(), folder);
}

TracepointFolder::TracepointFolder(const KernelFolders& folders)
    : path_(folders.tracefs.empty() ? find_or_mount_tracefs() : folders.tracefs) {
  if (access((path_ + "/events").c_str(), R_OK | X_OK) == 0) return;
  if (errno == EACCES) fail_for_rights();
  fail_errno("cannot read the tracepoints in {}", path_);
}

std::vector<Tracepoint> TracepointFolder::find(const std::string& system,
                                               const std::string& name) const {
  std::vector<Tracepoint> found;
  for (const std::string& system_entry : matching_entries(path_ + "/events", system)) {
    const std::string folder = path_ + "/events/" + system_entry;
    for (const std::string& entry : matching_entries(folder, name)) {
      // Entries with no id are control files, or events that only ftrace can use.
      const auto text = try_read_file(fmt::format("{}/{}/id", folder, entry));
      if (!text && errno == EACCES) fail_for_rights();
      const auto id = text ? parse_integer(trim(*text)) : std::nullopt;
      if (id) found.push_back({.system = system_entry, .name = entry, .id = *id});
    }
  }
  return found;
}

void TracepointFolder::fail_for_rights() const {
  fail("no permission to read the tracepoints in {}; run as root, or run '{}'", path_,
       command_to_open_tracefs(path_));
}

ByteBuffer read_tracing_data(std::span<const perfdata::Event> events,
                             const KernelFolders& folders) {
  std::set<uint64_t> ids;
  for (const perfdata::Event& event : events) {
    if (event.attr.type == PERF_TYPE_TRACEPOINT) ids.insert(event.attr.config);
  }
  if (ids.empty()) return {};

  const TracepointFolder tracefs(folders);
  const std::string folder = tracefs.path() + "/events/";
  perfdata::TracingTexts texts{
      .header_page = read_file(folder + "header_page"),
      .header_event = read_file(folder + "header_event"),
      .printk_formats = try_read_file(tracefs.path() + "/printk_formats").value_or("")};
  for (const Tracepoint& tracepoint : tracepoints_of(ids, events, tracefs)) {
    texts.formats.push_back({.system = tracepoint.system,
                             .text = read_file(fmt::format("{}{}/{}/format", folder,
                                                           tracepoint.system, tracepoint.name))});
  }
  return make_tracing_data(texts);
}

}  // namespace kvmprof::events
