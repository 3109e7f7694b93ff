#include "kvmprof/disks/completion.h"

#include <filesystem>

#include "kvmprof/base/error.h"
#include "kvmprof/guest/files/whole_excerpt.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/perfdata/write/insertion.h"

#include "guest_survey.h"
#include "kept_files.h"
#include "noted_disks.h"

namespace kvmprof::disks {

void require_libguestfs() { const Appliance unlaunched; }

size_t complete_from_disks(const std::string& recording, Diagnostics& diagnostics) {
  constexpr size_t kMaxExcerptsPerGuest = size_t{256} << 20;
  if (std::error_code missing; !std::filesystem::is_regular_file(recording, missing))
    fail("{} is no regular file", recording);

  const GuestSurvey survey = GuestSurvey::of(*perfdata::open_recording(recording, diagnostics));
  ByteBuffer records;
  size_t count = 0;
  for (const SurveyedGuest& guest : survey.guests) {
    // At the file's start, a pid means the first VM that had it.
    if (guest.facts.predecessors != 0) continue;
    Disks disks = noted_disks_of(guest, survey, diagnostics);
    if (disks.empty()) continue;
    KeptFiles kept(std::move(disks), recording);
    kept.roots_with(guest.files, diagnostics);
    size_t allowance = kMaxExcerptsPerGuest;
    for (const auto& [number, file] : guest.numbered) {
      // A reader could not tell that only the size had vouched for an excerpt.
      if (file.build_id.empty()) continue;
      const UniqueFd fd = open_regular_file(kept.path_of(file));
      const auto image = fd ? guest::excerpt_of_whole_file(fd.get()) : std::nullopt;
      if (!image || image->size() > allowance) continue;
      allowance -= image->size();
      perfdata::encode_extension(
          perfdata::GuestFileExcerpt{guest.facts.pid, number, std::string(as_text(*image))}, 0,
          records);
      ++count;
    }
  }
  // A reader takes the first excerpt of a file, and must have it before that file's samples.
  if (count != 0) perfdata::insert_after_init(recording, records);
  return count;
}

}  // namespace kvmprof::disks
