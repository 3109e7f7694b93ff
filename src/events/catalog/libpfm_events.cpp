#include "catalog/libpfm_events.h"

#include <perfmon/pfmlib_perf_event.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/shared_library.h"

namespace kvmprof::events {
namespace {

// Linking to the library would have two megabytes of its tables relocated at every start.
SharedLibrary library() { return SharedLibrary("libpfm.so.4"); }

#define LIBPFM(name) library().function<decltype(name)>(#name)

// Only the first call does any work.
bool library_is_ready() { return library().is_loaded() && LIBPFM(pfm_initialize)() == PFM_SUCCESS; }

pfm_event_info_t describe_event(int event) {
  pfm_event_info_t info{.size = sizeof info};
  LIBPFM(pfm_get_event_info)(event, PFM_OS_PERF_EVENT, &info);
  return info;
}

struct UnitMask {
  std::string_view name;
  std::string description;
};

std::string text_or_empty(const char* text) { return text ? text : ""; }

std::vector<UnitMask> unit_masks(const pfm_event_info_t& event) {
  std::vector<UnitMask> masks;
  for (int index = 0; index < event.nattrs; ++index) {
    pfm_event_attr_info_t info{.size = sizeof info};
    const int status = LIBPFM(pfm_get_event_attr_info)(event.idx, index, PFM_OS_PERF_EVENT, &info);
    if (status == PFM_SUCCESS && info.type == PFM_ATTR_UMASK)
      masks.push_back({info.name, text_or_empty(info.desc)});
  }
  return masks;
}

void add_events_of(const pfm_pmu_info_t& pmu, std::vector<ListedEvent>& events) {
  for (int index = pmu.first_event; index >= 0; index = LIBPFM(pfm_get_event_next)(index)) {
    const pfm_event_info_t event = describe_event(index);
    if (event.name == nullptr) continue;
    const std::string name = fmt::format("{}::{}", pmu.name, event.name);
    const std::string description = text_or_empty(event.desc);
    const std::vector<UnitMask> masks = unit_masks(event);
    if (masks.empty()) events.push_back({.name = name, .description = description});
    for (const UnitMask& mask : masks) {
      events.push_back({.name = fmt::format("{}:{}", name, mask.name),
                        .description = description,
                        .selection = mask.description});
    }
  }
}

}  // namespace

std::optional<perfdata::Attr> find_libpfm_event(const std::string& name) {
  if (!library_is_ready()) return std::nullopt;
  perf_event_attr encoded{};
  pfm_perf_encode_arg_t request{.attr = &encoded, .size = sizeof request};
  const int status = LIBPFM(pfm_get_os_event_encoding)(name.c_str(), PFM_PLM0 | PFM_PLM3 | PFM_PLMH,
                                                       PFM_OS_PERF_EVENT, &request);
  if (status == PFM_ERR_NOTFOUND) return std::nullopt;
  if (status != PFM_SUCCESS) {
    fail_usage("libpfm4 says: {}; 'kvmprof list pfm' shows its events",
               LIBPFM(pfm_strerror)(status));
  }
  perfdata::Attr attr{.type = encoded.type,
                      .config = encoded.config,
                      .config1 = encoded.config1,
                      .config2 = encoded.config2};
  // Left to itself the library also excludes guests, which is not our default.
  if (encoded.exclude_user != 0 || encoded.exclude_kernel != 0) {
    attr.set(perfdata::AttrFlag::ExcludeUser, encoded.exclude_user != 0);
    attr.set(perfdata::AttrFlag::ExcludeKernel, encoded.exclude_kernel != 0);
    attr.set(perfdata::AttrFlag::ExcludeHypervisor, encoded.exclude_hv != 0);
  }
  return attr;
}

bool is_libpfm_unit_mask(const std::string& event, std::string_view word) {
  const int index = library_is_ready() ? LIBPFM(pfm_find_event)(event.c_str()) : -1;
  return index >= 0 &&
         std::ranges::count(unit_masks(describe_event(index)), word, &UnitMask::name) > 0;
}

std::vector<ListedEvent> described_libpfm_events() {
  std::vector<ListedEvent> events;
  if (!library_is_ready()) return events;
  // The library may know more PMUs than its header did when this was built.
  constexpr int kMaxPmus = 2048;
  for (int id = 0; id < kMaxPmus; ++id) {
    pfm_pmu_info_t pmu{.size = sizeof pmu};
    if (LIBPFM(pfm_get_pmu_info)(static_cast<pfm_pmu_t>(id), &pmu) != PFM_SUCCESS) continue;
    if (pmu.is_present != 0 && pmu.type == PFM_PMU_TYPE_CORE) add_events_of(pmu, events);
  }
  return events;
}

}  // namespace kvmprof::events
