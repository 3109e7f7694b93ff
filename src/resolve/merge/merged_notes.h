#pragma once

#include <map>
#include <string>
#include <vector>

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::resolve {

// Gathers the notes on many recordings, so that what holds for hundreds is told once. Notes are
// alike if they differ only in figures and in the recording's name.
class MergedNotes {
 public:
  void add(const std::string& recording, const std::vector<Diagnostic>& notes);
  void tell(Diagnostics& diagnostics) const;

 private:
  struct Group {
    std::vector<Diagnostic> examples;  // of the first few recordings
    std::string first_recording;
    size_t recordings = 0;
    size_t last_serial = 0;
    bool names_recording = false;  // as a note on damage does
  };

  size_t serial_ = 0;
  std::map<std::string, size_t> indices_;
  std::vector<Group> groups_;  // in order of first appearance
};

}  // namespace kvmprof::resolve
