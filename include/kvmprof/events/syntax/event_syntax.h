// The text of -e, as docs/events.md describes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/choices.h"
#include "kvmprof/events/catalog/event_catalog.h"
#include "kvmprof/events/catalog/pmu.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::events {

// What `event/term=value/` says about sampling. For that event it wins over the command's options.
struct SamplingTerms {
  std::optional<uint64_t> period;  // at most one of period and frequency is set
  std::optional<uint64_t> frequency;
  std::optional<std::string> call_graph;  // the mode, not yet checked; "no" turns stacks off
  std::optional<uint16_t> max_stack;
  std::optional<uint32_t> stack_size;
  std::optional<bool> time;
  std::optional<bool> inherit;
  std::optional<uint64_t> branches;  // zero turns them off
  std::optional<bool> overwrite;
  std::optional<uint32_t> aux_sample_size;
};

// The attr says what to count and where, and nothing of how to sample. `ids` is empty.
struct ChosenEvent : perfdata::Event {
  std::vector<int> cpus;  // the only CPUs on which its PMU opens; empty for all
  SamplingTerms terms;
  bool switches_output = false;  // each of its samples ends a file of a series
  EventMeasure measure;
  bool chose_privilege = false;    // u, k or h: no fallback may change what it excludes
  bool chose_machine = false;      // G or H
  bool most_precise = false;       // P: the attr has the highest precision, to be lowered as needed
  bool reads_group = false;        // S: the leader samples, and reads the other members' counts
  size_t list = 0;                 // the index of the text that it came from
  std::string filter;              // for the kernel: see set_filter()
  bool leaves_us_out = false;      // --exclude-perf, of which the filter covers one thread
  bool is_trace = false;           // of Intel PT
  bool chose_sync_period = false;  // of that trace
};

// One text for each -e. Event::leader is an index into the result.
// Throws UsageError for bad syntax and unknown names, and Error when tracefs is out of reach.
// `own_events` are those that the caller measures itself. They come as dummy events.
std::vector<ChosenEvent> parse_events(const std::vector<std::string>& texts,
                                      const KernelFolders& folders = {},
                                      const ChoiceNames& own_events = {});

// Renames an event as perf does after falling back to user space: "cycles" becomes "cycles:u".
void add_modifier_to_name(std::string& name, char modifier);

}  // namespace kvmprof::events
