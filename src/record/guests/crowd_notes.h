#pragma once

#include <map>

#include <fmt/core.h>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/text.h"

namespace kvmprof::record {

// Keeps a note that holds for each of a hundred VMs from filling a hundred lines.
class CrowdNotes {
 public:
  static constexpr size_t kToldAtOnce = 4;

  explicit CrowdNotes(Diagnostics& out) : out_(out) {}

  void take(const Diagnostic& note) {
    if (!note.subject.empty()) {
      std::vector<std::string>& subjects = subjects_[{note.counter, note.facts}];
      subjects.push_back(note.subject);
      if (subjects.size() > kToldAtOnce) return;
    }
    out_.take(note);
  }

  // Tells each note that was held back, once, with its VMs as the subject.
  void flush() {
    for (auto& [note, subjects] : std::exchange(subjects_, {})) {
      if (subjects.size() <= kToldAtOnce) continue;
      subjects.erase(subjects.begin(), subjects.begin() + kToldAtOnce);
      const size_t unnamed = subjects.size() - std::min(subjects.size(), kToldAtOnce);
      subjects.resize(subjects.size() - unnamed);
      const std::string more = unnamed > 0 ? fmt::format(" and {} more", unnamed) : "";
      out_.take({note.first, note.second, join(subjects, ", ") + more});
    }
  }

 private:
  Diagnostics& out_;
  std::map<std::pair<std::string, std::vector<Fact>>, std::vector<std::string>> subjects_;
};

}  // namespace kvmprof::record
