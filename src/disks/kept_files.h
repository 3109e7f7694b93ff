#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "kvmprof/base/diagnostics.h"

#include "appliance.h"
#include "guest_survey.h"

namespace kvmprof::disks {

// The files that were taken from one guest's disks, in the user's cache. No other disks share the
// folder, since a guest chooses its own build ids. It holds
//
//   files/KEY       a program or a debug file
//   RECORDING/N/    hard links to those under their paths in the guest. Where programs have the
//                   same path, each is under another N. RECORDING appears whole or not at all.
class KeptFiles {
 public:
  KeptFiles(Disks disks, const std::string& recording);

  // Gives guest roots with those of the files that the disks have. Only the first call for a
  // recording starts an appliance.
  std::vector<std::string> roots_with(const std::set<WantedFile>& files, Diagnostics& diagnostics);
  // Where the program is after that, if it was found.
  std::string path_of(const WantedFile& file) const;

 private:
  // A file to look for: where it may be on the disk, and where a reader will look for it.
  struct Sought {
    WantedFile file;
    std::vector<std::string> places;
  };

  std::vector<Sought> with_debug_files(const WantedFile& program) const;
  void take_all(Appliance& appliance, const std::set<WantedFile>& files);
  void take(Appliance& appliance, const Sought& sought);
  bool download(Appliance& appliance, const std::string& place, const WantedFile& file);
  void link_all(const std::set<WantedFile>& files, const std::string& view) const;

  Disks disks_;
  std::string folder_;
  std::string recording_key_;
  uint64_t allowance_ = uint64_t{8} << 30;  // of bytes to download
};

}  // namespace kvmprof::disks
