// The kernel's performance monitoring units, as sysfs describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::events {

// What an event's count means.
struct EventMeasure {
  std::string unit;          // such as "Joules"
  double scale = 1;          // to that unit
  bool is_snapshot = false;  // a level, rather than a total that grows
};

struct Pmu {
  std::string name;
  std::string folder;
  uint32_t type = 0;
  bool is_core = false;  // counts the generic hardware events
  // One of several core PMUs, each for its own kind of core.
  bool is_hybrid = false;
  std::string cpus;  // as in sysfs; empty for all

  // The names of its events, and of the terms that they are made of.
  std::vector<std::string> aliases() const;
  std::vector<std::string> terms() const;

  // Such as "event=0x3c,umask=0x01". The case of `alias` does not matter.
  std::optional<std::string> definition_of(std::string_view alias) const;
  EventMeasure measure_of(std::string_view alias) const;

  // Replaces the bits that one of terms() stands for. Throws UsageError if `value` does not fit.
  void set_term(perfdata::Attr& attr, std::string_view term, uint64_t value) const;
};

// By name, except that on a hybrid CPU the big cores come first.
std::vector<Pmu> read_pmus(const std::string& sysfs);

// The field called "config", "config1" or "config2", or null.
uint64_t* config_field(perfdata::Attr& attr, std::string_view name);

}  // namespace kvmprof::events
