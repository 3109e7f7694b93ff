#include "merge/merged_notes.h"

#include "kvmprof/base/text.h"
#include "kvmprof/resolve/resolve_counters.h"

namespace kvmprof::resolve {
namespace {

// The user may want to mend or remove each damaged file, and so hears of more than one.
constexpr size_t kMostNamedRecordings = 10;

// Empties the figures, and takes the recording's name out. Returns whether that was there.
bool generalize(Diagnostic& note, std::string_view recording) {
  const bool is_error = note.counter == kRecordingLeftOut.name;
  bool names_recording = false;
  for (Fact& fact : note.facts) {
    std::string* const text = std::get_if<std::string>(&fact);
    if (!text) {
      fact = uint64_t{0};
    } else if (const size_t at = text->find(recording);
               is_error ? at != std::string::npos : *text == recording) {
      text->erase(at, recording.size());
      names_recording = true;
    }
  }
  return names_recording;
}

}  // namespace

void MergedNotes::add(const std::string& recording, const std::vector<Diagnostic>& notes) {
  ++serial_;
  for (const Diagnostic& note : notes) {
    Diagnostic general = note;
    const bool names_recording = generalize(general, recording);
    const auto [index, is_new] = indices_.try_emplace(general.pack(), groups_.size());
    if (is_new)
      groups_.push_back({.first_recording = recording, .names_recording = names_recording});
    Group& group = groups_[index->second];
    if (std::exchange(group.last_serial, serial_) != serial_) ++group.recordings;
    if (group.recordings <= (names_recording ? kMostNamedRecordings : 1))
      group.examples.push_back(note);
  }
}

void MergedNotes::tell(Diagnostics& diagnostics) const {
  for (const Group& group : groups_) {
    if (group.names_recording) {
      for (const Diagnostic& note : group.examples) diagnostics.take(note);
      if (group.recordings > kMostNamedRecordings) {
        diagnostics.count(kMoreRecordingsAlike, group.recordings - kMostNamedRecordings,
                          group.first_recording);
      }
      continue;
    }
    const size_t others = group.recordings - 1;
    Diagnostics about(diagnostics, others == 0
                                       ? group.first_recording
                                       : fmt::format("{}, and {} alike", group.first_recording,
                                                     count_of(others, "more recording")));
    for (const Diagnostic& note : group.examples) about.take(note);
  }
}

}  // namespace kvmprof::resolve
