#include "kvmprof/events/catalog/tracefs.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/catalog/tracepoint_folder.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

namespace kvmprof::events {
namespace {

// An event that was renamed has only its id left, and finding that takes a search of all of them.
std::vector<Tracepoint> tracepoints_of(std::span<const perfdata::Event> events,
                                       const TracepointFolder& tracefs) {
  std::set<uint64_t> wanted;
  for (const perfdata::Event& event : events) {
    if (event.attr.type == PERF_TYPE_TRACEPOINT) wanted.insert(event.attr.config);
  }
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

ByteBuffer read_tracing_data(std::span<const perfdata::Event> events,
                             const KernelFolders& folders) {
  const auto is_tracepoint = [](const perfdata::Event& event) {
    return event.attr.type == PERF_TYPE_TRACEPOINT;
  };
  if (std::ranges::none_of(events, is_tracepoint)) return {};

  const TracepointFolder tracefs(folders);
  const std::string folder = tracefs.path() + "/events/";
  perfdata::TracingTexts texts{
      .header_page = read_file(folder + "header_page"),
      .header_event = read_file(folder + "header_event"),
      .printk_formats = try_read_file(tracefs.path() + "/printk_formats").value_or("")};
  for (const Tracepoint& tracepoint : tracepoints_of(events, tracefs)) {
    texts.formats.push_back({.system = tracepoint.system,
                             .text = read_file(fmt::format("{}{}/{}/format", folder,
                                                           tracepoint.system, tracepoint.name))});
  }
  return make_tracing_data(texts);
}

}  // namespace kvmprof::events
