// What to record and where to put it, as docs/record.md describes it.
#pragma once

#include "kvmprof/events/open/control_channel.h"
#include "kvmprof/events/settings.h"
#include "kvmprof/guest/stacks/guest_unwind.h"
#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/perfdata/header/metadata.h"
#include "kvmprof/record/recorder_status.h"
#include "kvmprof/record/window_orders.h"

namespace kvmprof::record {

// When to begin a new file, besides on SIGUSR2.
struct SwitchSettings {
  std::optional<std::chrono::seconds> interval;
  std::optional<uint64_t> size;
  std::optional<uint64_t> max_files;  // to keep, of the finished ones
};

struct ControlSettings {
  std::optional<events::ControlEnds> ends;
  // Gets perf's line whenever events go on or off.
  std::function<void(std::string_view line)> confirm = [](std::string_view) {};
  // False when `evlist` has no such option.
  std::function<bool(const perfdata::Metadata& metadata, std::string_view option)> list_events;
};

// What to describe of that which exists before the recording.
struct Synthesis {
  bool threads = true;
  bool maps = true;
  bool cgroups = true;
};

// Which of the host's files the header lists with their build ids.
enum class ListedBuilds : uint8_t { None, Hit, All };

// For --verbose: what was opened in the end.
struct OpenedEvents {
  const perfdata::Metadata& metadata;
  size_t threads = 0;  // none for whole CPUs
  size_t cpus = 0;
  uint64_t buffer_bytes = 0;  // for the samples of all CPUs
};

struct RecordSettings {
  std::vector<std::string> command;
  std::optional<std::chrono::milliseconds> duration;  // of the sampling, at most
  events::TargetSettings targets;
  events::SamplingSettings sampling;
  ControlSettings control;
  guest::GuestUnwind guest_unwind = guest::GuestUnwind::Auto;
  bool copies_guest_files = true;
  bool keeps_idle_kernel_threads = false;  // among the guests' waiting tasks
  ksyms::KernelFiles guest_files;
  std::string output;  // "-" is standard output
  std::optional<SwitchSettings> switching;
  bool stamps_name = false;          // of a single file, as each of a series has it
  std::optional<uint64_t> max_size;  // of all output
  bool with_kcore = false;
  Synthesis synthesis;
  ListedBuilds listed_builds = ListedBuilds::Hit;
  int realtime_priority = 0;  // zero for none
  std::function<void(const OpenedEvents&)> on_opened = [](const OpenedEvents&) {};
  std::function<void(RecorderStatus)> on_status;  // if set, called about once a second
  std::function<void()> on_sampling = [] {};      // when all is ready, and the recording begins
  int compression_level = 0;
  std::string buildid_dir;
  bool fill_cache = true;
  bool live = false;  // a thread of this process reads the recording as it is made, and never again
  std::optional<WindowSettings> window;  // of a live recording
  std::string tool_version;
  std::vector<std::string> command_line;
  std::vector<perfdata::RecordingLabel> labels;
};

}  // namespace kvmprof::record
