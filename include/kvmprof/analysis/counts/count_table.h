// What `stat` has counted, as plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::analysis {

// What each block of a table stands for.
enum class Aggregation : uint8_t { Whole, Cpu, Core, Die, Socket, Node, Thread, Vm };

// As the kernel gives it. An event runs for less time than it is enabled when it shares a counter.
struct RawCount {
  uint64_t value = 0;
  uint64_t enabled = 0;
  uint64_t running = 0;

  RawCount& operator+=(const RawCount& other);
};

enum class CountOrigin : uint8_t {
  Event,
  DurationTime,
  UserTime,
  SystemTime,
  GuestTime,  // of a VM: in guest code
  HostTime,   // and all its other CPU time
  Kvm,
};

inline constexpr std::string_view kKvmRowPrefix = "kvm.";

struct CountRow {
  bool is_counted() const { return is_supported && raw.running > 0; }

  std::string name;
  CountOrigin origin = CountOrigin::Event;
  perfdata::Attr attr;  // of an Event
  std::string unit;
  double scale = 1;  // to that unit
  std::optional<std::string> cgroup;
  bool is_supported = true;
  bool is_level = false;  // tells how much there is, rather than how often something happened

  size_t sources = 0;  // the CPUs or threads that it was counted on
  RawCount raw;
  double amount = 0;     // see estimate_amounts()
  double deviation = 0;  // of the mean of several runs, in percent
};

struct CountBlock {
  int id = 0;  // the CPU, thread or VMM
  std::string label;
  uint64_t elapsed = 0;  // nanoseconds for which it was counted
  bool has_ended = false;
  std::vector<CountRow> rows;
};

struct CountTable {
  struct CommandTimes {
    uint64_t user = 0;
    uint64_t system = 0;
  };

  std::vector<CountBlock> blocks;
  uint64_t elapsed = 0;
  std::optional<CommandTimes> command_times;
  std::vector<uint64_t> runs;  // in a mean: the time that each took
};

// What was counted after `earlier`, a table of the same run, whose blocks are the first of `later`.
CountTable counts_since(CountTable later, const CountTable& earlier);

// Sets each row's amount in its unit. With `extrapolate`, that includes the time without a counter.
void estimate_amounts(CountTable& table, bool extrapolate);

struct MeanValue {
  double percent_deviation() const { return mean == 0 ? 0 : 100 * deviation / mean; }

  double mean = 0;
  double deviation = 0;  // of the mean, not of the values
};

MeanValue mean_of(std::span<const double> values);

// The tables have their amounts. A block that only some of the runs have is the mean of those.
CountTable mean_of_runs(std::span<const CountTable> runs);

}  // namespace kvmprof::analysis
