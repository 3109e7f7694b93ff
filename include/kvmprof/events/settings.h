// Which events to open, and on what. docs/record.md describes the options.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/vm_name.h"

namespace kvmprof::events {

// With none of these set, the command is recorded; with no command either, the whole machine.
struct TargetSettings {
  bool all_cpus = false;
  std::vector<int> cpus;
  std::vector<int> pids;
  std::vector<int> tids;
  std::optional<uid_t> user;
  VmSelectors vms;                   // to look into; unless all CPUs are recorded, also to record
  std::vector<std::string> cgroups;  // one for all events, or one for each; an empty name is none
  bool awaits_vms = false;           // none need run yet, and all that start later are described
  std::optional<bool> follow_children;
  bool per_thread = false;  // no new threads are followed, and each has its own hardware trace
};

enum class CallGraphMode : uint8_t { None, FramePointers, Dwarf, LastBranches };

struct CallGraph {
  static constexpr uint32_t kLargestStackCopy = 65528;  // a record's size has 16 bits

  CallGraphMode mode = CallGraphMode::None;
  uint16_t max_stack = 0;      // zero leaves it to the kernel
  uint32_t stack_size = 8192;  // for Dwarf: the bytes of user stack to copy
  bool defer = false;  // for FramePointers: walk the user half when the thread leaves the kernel
};

// The value of --call-graph. Throws UsageError.
CallGraph parse_call_graph(std::string_view text);

// A --filter or an --exclude-perf, which is for the events of the -e before it.
struct EventFilter {
  size_t list = 0;                  // the index of that -e
  std::optional<std::string> text;  // none for --exclude-perf
};

// What perf's options ask of each chosen event, beyond its rate and its stacks.
struct EventShape {
  uint64_t fields = 0;    // PERF_SAMPLE_ bits
  uint64_t branches = 0;  // PERF_SAMPLE_BRANCH_ bits
  uint64_t interrupt_registers = 0;
  uint64_t user_registers = 0;
  std::vector<EventFilter> filters;
  bool only_user = false;
  bool only_kernel = false;
  bool one_group = false;
  bool takes_samples = true;
  bool counts_of_threads = false;  // each thread's is written when it ends
  bool running_times = false;
  bool strict_frequency = false;
  bool unbuffered = false;
};

// How much of a hardware trace to keep. With neither snapshots nor samples, all of it.
struct AuxSettings {
  static constexpr uint32_t kLargestSample = 60 << 10;  // leaves room in a record

  struct Snapshots {
    size_t size = 0;  // zero for the whole buffer
    bool at_exit = false;
  };

  std::optional<size_t> buffer_size;  // a power of two, and at least a page
  std::optional<Snapshots> snapshots;
  uint32_t sample_size = 0;  // in each sample of the trace's group
};

// What an event's samples mean to the recorder, beyond being written.
enum class EventRole : uint8_t {
  Plain,
  HoldsVcpus,   // a probe takes its place on each vCPU's thread, for guest stacks or tasks
  VcpuEntry,    // its thread runs a vCPU; the recording then tells what vCPUs do between events
  Wakeup,       // wanted for the wakeups of vCPUs, whichever thread causes them
  CpuSwitch,    // wanted on all CPUs, to tell what runs while a vCPU waits
  Migration,    // the same, to tell for which CPU it waits
  Trace,        // has no samples, but fills AUX buffers
  TraceSwitch,  // tells whose trace a CPU's is, and is never switched off before the end
  HostOffCpu,   // the recorder makes its samples, of the time for which the host's threads wait
  GuestOffCpu,  // the probes make its samples, of the time for which the guests' tasks wait
};

struct SamplingSettings {
  static constexpr uint64_t kHighestFrequency = UINT64_MAX;
  static constexpr std::chrono::milliseconds kUntilEnabled{-1};  // as a delay

  std::vector<std::string> events;                          // one text for each -e
  std::map<std::string, EventRole, std::less<>> roles;      // by the event's name
  std::map<std::string, std::string, std::less<>> filters;  // of tracepoints, by name too
  std::vector<std::string> switch_output_events;
  // Tracepoints that have a sample without a stack for each occurrence, whatever the options say of
  // the other events. A live reader does not see them.
  std::vector<std::string> events_aside;
  std::optional<uint64_t> frequency;
  std::optional<uint64_t> period;
  CallGraph call_graph;
  std::chrono::milliseconds delay{0};
  std::optional<clockid_t> clock;
  std::optional<size_t> ring_size;  // bytes for each CPU: a power of two, and at least a page
  std::optional<bool> with_period;
  bool may_pause = false;
  bool guest_tasks = false;  // also without stacks
  bool host_off_cpu = false;
  bool guest_off_cpu = false;  // in the VMs that are looked into, if any
  bool only_user_stacks = false;
  bool only_kernel_stacks = false;
  bool with_address = false;
  bool with_raw_data = false;
  bool with_cpu = false;
  bool switch_events = false;
  bool with_cgroups = false;
  bool with_namespaces = false;
  bool overwrite = false;  // for each event whose terms do not say
  bool build_ids_in_maps = false;
  bool host = true;
  bool guests = true;
  EventShape shape;
  AuxSettings aux;
};

}  // namespace kvmprof::events
