// What the commands that take samples have in common: the targets, the events, and their rate.
#pragma once

#include "kvmprof/cli/command.h"
#include "kvmprof/record/record_settings.h"

namespace kvmprof::cli {

// What the help says of a command's defaults.
struct SamplingDefaults {
  std::string_view event = "cycles";
  std::string_view frequency = "4000; 99 for guest stacks or tasks";
  std::string_view stacks;  // after what -g does
};

void declare_recording(Options& options, record::RecordSettings& settings,
                       const SamplingDefaults& defaults = {});
// Parts of declare_recording().
void declare_guest_unwind(Options& options, guest::GuestUnwind& method);
enum class TargetUse : uint8_t { Recording, Counting };
void declare_targets(Options& options, events::TargetSettings& targets,
                     TargetUse use = TargetUse::Recording);
void declare_ring_size(Options& options, events::SamplingSettings& sampling);
void declare_control(Options& options, std::optional<events::ControlEnds>& ends);
// "10s", "5m", "1h" or "1d", and more than nothing.
std::optional<std::chrono::seconds> parse_time_span(std::string_view text);
// The value of -D.
std::chrono::milliseconds delay_value(std::string_view text);
// For the commands that write a file.
void declare_output(Options& options, record::RecordSettings& settings, bool& quiet);
// A part of declare_output(), for a command that writes no file of its own.
void declare_labels(Options& options, std::vector<perfdata::RecordingLabel>& labels);
// Refuses options that contradict each other, and adds what the words before the command say.
void complete_recording(record::RecordSettings& settings, const Context& context);

}  // namespace kvmprof::cli
