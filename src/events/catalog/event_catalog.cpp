#include "kvmprof/events/catalog/event_catalog.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/events/catalog/pmu.h"
#include "kvmprof/events/catalog/tracepoint_folder.h"
#include "kvmprof/events/open/perf_event_open.h"

#include "catalog/generic_events.h"
#include "catalog/libpfm_events.h"

namespace kvmprof::events {
namespace {

using Events = std::vector<ListedEvent>;

bool opens(perfdata::Attr attr) {
  attr.set(perfdata::AttrFlag::Disabled);
  attr.set(perfdata::AttrFlag::ExcludeGuest);  // see has_mediated_pmu()
  if (open_perf_event(attr)) return true;
  if (errno != EACCES && errno != EPERM) return false;
  attr.set(perfdata::AttrFlag::ExcludeKernel);
  if (open_perf_event(attr)) return true;
  if (errno != EACCES && errno != EPERM) return false;
  fail(
      "no permission to try which events open (kernel.perf_event_paranoid is {}); run as root, "
      "or run 'sudo sysctl kernel.perf_event_paranoid=2'",
      read_line("/proc/sys/kernel/perf_event_paranoid"));
}

Events generic_events_that_open(uint32_t type, const KernelFolders& folders) {
  std::vector<Pmu> hybrid = read_pmus(folders.sysfs);
  std::erase_if(hybrid,
                [&](const Pmu& pmu) { return !pmu.is_hybrid || type == PERF_TYPE_SOFTWARE; });
  Events events;
  for (const GenericEvent& event : generic_events(type)) {
    const auto opens_on = [&](const Pmu& pmu) { return opens(on_core_pmu(event.attr, pmu)); };
    // A bare name asks every kind of core, so it is offered only if they all have the event.
    if (hybrid.empty() ? opens(event.attr) : std::ranges::all_of(hybrid, opens_on)) {
      events.push_back({.name = event.name, .alias = event.alias});
      continue;
    }
    for (const Pmu& pmu : hybrid) {
      if (opens_on(pmu))
        events.push_back({.name = fmt::format("{}/{}/", pmu.name, event.name), .pmu = pmu.name});
    }
  }
  return events;
}

Events pmu_events(const KernelFolders& folders) {
  Events events;
  for (const Pmu& pmu : read_pmus(folders.sysfs)) {
    for (const std::string& alias : pmu.aliases()) {
      const std::string spelled_out = fmt::format("{}/{}/", pmu.name, alias);
      events.push_back(
          {.name = pmu.is_core ? alias : spelled_out,
           .alias = pmu.is_core ? spelled_out : "",
           .pmu = pmu.name,
           .encoding = fmt::format("{}/{}/", pmu.name, pmu.definition_of(alias).value_or(""))});
    }
  }
  return events;
}

Events tracepoints(const KernelFolders& folders) {
  Events events;
  for (const Tracepoint& tracepoint : TracepointFolder(folders).find("*", "*")) {
    events.push_back({.name = tracepoint.full_name()});
  }
  return events;
}

void add_libpfm_encoding(ListedEvent& event, const std::vector<Pmu>& pmus) try {
  const std::optional<perfdata::Attr> attr = find_libpfm_event(event.name);
  if (!attr) return;
  const auto pmu = std::ranges::find(pmus, attr->type, &Pmu::type);
  if (pmu == pmus.end()) return;
  event.pmu = pmu->name;
  event.encoding =
      fmt::format("{}/config={:#x}{}/", pmu->name, attr->config,
                  attr->config1 == 0 ? "" : fmt::format(",config1={:#x}", attr->config1));
} catch (const UsageError&) {
  event.encoding.clear();  // its mask counts only together with another
}

// The library goes by the CPU's model, even in a VM that has no counters.
Events libpfm_events(const KernelFolders& folders) {
  if (!has_core_pmu(folders)) return {};
  const std::vector<Pmu> pmus = read_pmus(folders.sysfs);
  Events events = described_libpfm_events();
  for (ListedEvent& event : events) add_libpfm_encoding(event, pmus);
  return events;
}

Events unsorted_events(EventKind kind, const KernelFolders& folders) {
  switch (kind) {
    case EventKind::Hardware:
      return generic_events_that_open(PERF_TYPE_HARDWARE, folders);
    case EventKind::Software:
      return generic_events_that_open(PERF_TYPE_SOFTWARE, folders);
    case EventKind::Cache:
      return generic_events_that_open(PERF_TYPE_HW_CACHE, folders);
    case EventKind::Pmu:
      return pmu_events(folders);
    case EventKind::Tracepoint:
      return tracepoints(folders);
    case EventKind::Libpfm:
      return libpfm_events(folders);
  }
  return {};
}

}  // namespace

bool has_mediated_pmu(const KernelFolders& folders) {
  return std::ranges::any_of(std::array{"kvm_intel", "kvm_amd"}, [&](const char* module) {
    return read_line(fmt::format("{}/module/{}/parameters/enable_mediated_pmu", folders.sysfs,
                                 module)) == "Y";
  });
}

std::vector<ListedEvent> list_events(EventKind kind, const KernelFolders& folders) {
  Events events = unsorted_events(kind, folders);
  std::ranges::stable_sort(events, {}, &ListedEvent::name);
  return events;
}

bool has_core_pmu(const KernelFolders& folders) {
  return std::ranges::any_of(read_pmus(folders.sysfs), &Pmu::is_core);
}

}  // namespace kvmprof::events
