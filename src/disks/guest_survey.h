// What a recording says of its guests' disks and files.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/perfdata/read/record_source.h"

#include "appliance.h"

namespace kvmprof::disks {

// Its paths are absolute, and have no "..".
struct WantedFile {
  std::string path;
  std::string outer_path;  // or empty
  BuildId build_id;
  uint64_t size = 0;

  auto operator<=>(const WantedFile&) const = default;
};

struct SurveyedGuest {
  std::string label() const;

  ksyms::GuestFacts facts;
  Disks disks;
  std::set<WantedFile> files;
  std::map<uint64_t, WantedFile> numbered;  // as for their excerpts
};

struct GuestSurvey {
  static GuestSurvey of(perfdata::RecordSource& source);

  std::string hostname;
  std::vector<SurveyedGuest> guests;  // those with any file
};

// The path with nothing that could lead out of a folder, unless it is relative or absurd.
std::optional<std::string> plain_guest_path(std::string_view path);

}  // namespace kvmprof::disks
