#include "guest_survey.h"

#include <algorithm>
#include <climits>
#include <filesystem>

#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/vm_lives.h"
#include "kvmprof/symbols/find/binary.h"

namespace kvmprof::disks {
namespace {

constexpr size_t kMaxFilesPerGuest = 4096;
constexpr size_t kMaxDisksPerGuest = 32;

std::optional<WantedFile> file_of(const perfdata::GuestMap& map) {
  std::string_view recorded = map.path;
  std::string_view outer = map.outer_path;
  consume_suffix(recorded, " (deleted)");
  consume_suffix(outer, " (deleted)");
  const std::optional<std::string> path = plain_guest_path(recorded);
  if (!path || !symbols::GuestFile{map.path, map.build_id, map.file_size}.can_be_checked())
    return std::nullopt;
  return WantedFile{*path, plain_guest_path(outer).value_or(""), map.build_id, map.file_size};
}

class Surveyor {
 public:
  void take(const perfdata::Extension& extension, uint64_t time) {
    if (const auto* const vm = std::get_if<perfdata::VmDescription>(&extension)) {
      lives.apply(*vm, time);
      SurveyedGuest& guest = guest_of(vm->pid);
      if (!vm->disks.empty()) guest.disks = vm->disks;
      guest.disks.resize(std::min(guest.disks.size(), kMaxDisksPerGuest));
    } else if (const auto* const map = std::get_if<perfdata::GuestMap>(&extension)) {
      SurveyedGuest& guest = guest_of(map->machine);
      const std::optional<WantedFile> file = file_of(*map);
      if (!file || std::max(guest.files.size(), guest.numbered.size()) == kMaxFilesPerGuest) return;
      guest.files.insert(*file);
      if (map->file != 0) guest.numbered.emplace(map->file, *file);
    }
  }

  resolve::VmLives lives;
  std::map<resolve::MachineId, SurveyedGuest> guests;

 private:
  SurveyedGuest& guest_of(int32_t pid) {
    const resolve::RecordedVm& vm = lives.present(pid);
    SurveyedGuest& guest = guests[vm.id];
    guest.facts = {.pid = pid, .predecessors = vm.predecessors, .name = vm.name, .uuid = vm.uuid};
    return guest;
  }
};

}  // namespace

std::optional<std::string> plain_guest_path(std::string_view path) {
  constexpr ptrdiff_t kMaxDepth = 64;
  if (!path.starts_with('/') || path.starts_with("//") || path.size() >= PATH_MAX ||
      path.find('\0') != std::string_view::npos || std::ranges::count(path, '/') > kMaxDepth)
    return std::nullopt;
  std::string plain = std::filesystem::path(path).lexically_normal();
  if (plain.ends_with('/')) return std::nullopt;
  return plain;
}

std::string SurveyedGuest::label() const {
  return facts.name.empty() ? std::to_string(facts.pid) : facts.name;
}

GuestSurvey GuestSurvey::of(perfdata::RecordSource& source) {
  const std::endian order = source.metadata().order;
  Surveyor surveyor;
  for (perfdata::RecordBatch batch; source.read(batch);) {
    for (const perfdata::Record& record : batch.records) {
      if (record.type != perfdata::RecordType::Extension) continue;
      if (const auto extension = perfdata::decode_extension(record, order))
        surveyor.take(*extension, record.time);
    }
  }
  GuestSurvey survey{.hostname = source.metadata().hostname};
  for (auto& [id, guest] : surveyor.guests) {
    if (!guest.files.empty()) survey.guests.push_back(std::move(guest));
  }
  return survey;
}

}  // namespace kvmprof::disks
