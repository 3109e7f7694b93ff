#include "kvmprof/disks/disk_roots.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "kvmprof/base/error.h"
#include "kvmprof/perfdata/read/reader.h"

#include "guest_survey.h"
#include "kept_files.h"
#include "noted_disks.h"

namespace kvmprof::disks {
namespace {

// The VMM's word on the format goes before the file's name and contents.
perfdata::VmDescription::Disk given_disk(const std::string& path, const GuestSurvey& survey) {
  for (const SurveyedGuest& guest : survey.guests) {
    for (const auto& noted : guest.disks) {
      std::error_code missing;
      // Only "raw" is believed: it leads to no other file, whoever made the recording.
      if (noted.format == "raw" && std::filesystem::weakly_canonical(path, missing) == noted.path)
        return {path, noted.format};
    }
  }
  return {path, ""};
}

std::set<WantedFile> files_served(const std::string& vm, const GuestSurvey& survey) {
  std::set<WantedFile> files;
  for (const SurveyedGuest& guest : survey.guests) {
    if (vm.empty() || VmSelector(vm).is_all() || guest.facts.is_called(vm))
      files.insert(guest.files.begin(), guest.files.end());
  }
  return files;
}

// A pid stands only for the first VM that had it. Empty when nothing names a later one.
std::string selector_of(const ksyms::GuestFacts& guest) {
  if (guest.predecessors == 0) return std::to_string(guest.pid);
  return guest.uuid.empty() ? guest.name : guest.uuid;
}

}  // namespace

bool is_disk(const std::string& path) {
  std::error_code missing;
  const auto status = std::filesystem::status(path, missing);
  return is_regular_file(status) || is_block_file(status);
}

std::vector<ksyms::GuestPath> roots_from_disks(const DiskRequest& request,
                                               Diagnostics& diagnostics) {
  std::vector<ksyms::GuestPath> roots;
  std::map<std::string, std::vector<std::string>> images;  // by VM
  for (const ksyms::GuestPath& root : request.roots) {
    is_disk(root.path) ? images[root.vm].push_back(root.path) : roots.push_back(root);
  }
  if (images.empty() && !request.uses_noted_disks) return roots;
  if (std::error_code missing;
      request.recording == "-" || std::filesystem::is_other(request.recording, missing))
    fail("a guest's disk serves only a recording that can be read twice; save the pipe to a file");

  Diagnostics unheard;  // the pass that reads the samples tells of any damage
  const GuestSurvey survey = GuestSurvey::of(*(
      request.open ? request.open(unheard) : perfdata::open_recording(request.recording, unheard)));
  const auto add = [&](const std::string& vm, Disks disks, const std::set<WantedFile>& files) {
    KeptFiles kept(std::move(disks), request.recording);
    for (std::string& folder : kept.roots_with(files, diagnostics))
      roots.push_back({vm, std::move(folder)});
  };
  for (const auto& [vm, paths] : images) {
    Disks disks;
    for (const std::string& path : paths) disks.push_back(given_disk(path, survey));
    add(vm, std::move(disks), files_served(vm, survey));
  }
  if (!request.uses_noted_disks) return roots;
  for (const SurveyedGuest& guest : survey.guests) {
    const auto selects = [&](const VmSelector& vm) { return vm.selects(guest.facts); };
    if (!request.vms.empty() && std::ranges::none_of(request.vms, selects)) continue;
    const std::string vm = selector_of(guest.facts);
    Disks disks = noted_disks_of(guest, survey, diagnostics);
    if (!disks.empty() && !vm.empty()) add(vm, std::move(disks), guest.files);
  }
  return roots;
}

}  // namespace kvmprof::disks
