// The events that this machine has.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kvmprof::events {

// Where the kernel describes its events.
struct KernelFolders {
  std::string sysfs = "/sys";
  std::string tracefs;  // empty: wherever it is mounted, mounting it if need be
};

// With KVM's mediated vPMU a guest has the counters to itself. The kernel refuses a counter that
// includes guests while such a VM exists, and while such a counter is open, no VM can start.
bool has_mediated_pmu(const KernelFolders& folders = {});

enum class EventKind : uint8_t { Hardware, Software, Cache, Pmu, Tracepoint, Libpfm };

struct ListedEvent {
  std::string name;
  // These may be empty.
  std::string alias;
  std::string pmu;          // as sysfs calls it, if the event is one PMU's own
  std::string encoding;     // the same event, as -e takes it without any table
  std::string description;  // of the event as a whole
  std::string selection;    // what its unit mask picks out of that
};

// Sorted by name. Generic events are listed only if they open.
// Throws Error when this user may not find out.
std::vector<ListedEvent> list_events(EventKind kind, const KernelFolders& folders = {});

// Whether there are hardware counters, which raw events program.
bool has_core_pmu(const KernelFolders& folders = {});

}  // namespace kvmprof::events
