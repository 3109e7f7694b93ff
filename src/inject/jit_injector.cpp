#include "jit_injector.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file_copy.h"
#include "kvmprof/base/os/reopen.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/inject/inject_counters.h"
#include "kvmprof/symbols/jit/runtime_files.h"
#include "kvmprof/symbols/symbols_counters.h"

#include "build_id_survey.h"

namespace kvmprof::inject {

using Placement = DumpContents::Placement;

void JitInjector::take_dumps_of(perfdata::RecordSource& source) {
  events_ = source.metadata().events;
  resolve::for_each_recorded_dump(source, paths_, diagnostics_,
                                  [this](const resolve::RecordedDump& dump) { take(dump); });
}

perfdata::RecordEdits JitInjector::take_edits() {
  std::ranges::stable_sort(additions_, {}, &perfdata::RecordEdits::Addition::time);
  return {std::move(additions_), [this](const perfdata::MmapRecord& map, uint64_t time) {
            return dropped_.contains({map.pid, time, map.start});
          }};
}

void JitInjector::take(const resolve::RecordedDump& dump) {
  const std::string shown = printable(dump.announcement.path);
  if (!dump.file) return diagnostics_.count(kDumpNotInjected, shown);
  const perfdata::Attr& attr = events_[dump.announcement.event].attr;
  if (!attr.has(perfdata::AttrFlag::SampleIdAll) || !attr.samples(PERF_SAMPLE_TIME))
    fail("--jit needs a recording whose records have times: record with -k monotonic");
  // The kernel's own files claim to be empty, and reading one can block or use up what it holds.
  const std::string bytes =
      file_size(dump.file.get()) == 0 ? "" : read_file(path_of_fd(dump.file.get()));
  const DumpContents contents(as_bytes(bytes));
  if (contents.is_damaged) diagnostics_.count(symbols::kDamagedJitFile, shown);
  if (contents.images.empty()) return;

  // A forked child may write into its parent's dump. A container's pids are not the recording's.
  const int32_t pid = dump.announcement.map.pid;
  const auto pid_of = [&](const JitImage& image) {
    return contents.header.pid == pid && image.load.pid > 0 ? image.load.pid : pid;
  };
  const ImageFolder folder = folder_for(dump);
  const mode_t mode = mode_for_copy_of(dump.file.get());
  const size_t first = images_.size();
  for (const JitImage& image : contents.images) write_image(image, pid_of(image), folder, mode);

  placed_.clear();
  auto later = dump.code_maps.begin();
  for (const Placement& placement : on_recordings_clock(dump, contents)) {
    for (; later != dump.code_maps.end() && later->id.time < placement.time; ++later)
      keep_off_placed_code(*later);
    const JitImage& image = contents.images[placement.image];
    if (placement.time < dump.end || pid_of(image) != pid)
      place(dump, placement, image, pid_of(image), images_[first + placement.image]);
  }
  for (; later != dump.code_maps.end(); ++later) keep_off_placed_code(*later);
}

// Without the dump's times, code can be placed only where no other ever was.
std::vector<Placement> JitInjector::on_recordings_clock(const resolve::RecordedDump& dump,
                                                        const DumpContents& contents) {
  const bool has_times = !contents.header.counts_cycles &&
                         std::ranges::all_of(contents.placements, [&](const Placement& it) {
                           return dump.plausible_times.contains(it.time);
                         });
  const std::vector<bool> is_sole = contents.find_sole_placements();
  // The records for what already ran have no time, and must come first.
  const uint64_t earliest = std::max<uint64_t>(dump.announcement.id.time, 1);
  std::vector<Placement> placements;
  for (size_t index = 0; index < contents.placements.size(); ++index) {
    if (!has_times && !is_sole[index]) continue;
    Placement& placement = placements.emplace_back(contents.placements[index]);
    placement.time = has_times ? std::max(placement.time, earliest) : earliest;
    if (!has_times) placement.former_address.reset();
  }
  if (const size_t left = contents.placements.size() - placements.size(); left > 0)
    diagnostics_.count(kCodeOfUnknownTime, printable(dump.announcement.path), left);
  std::ranges::stable_sort(placements, {}, &Placement::time);
  return placements;
}

// The folder of a container's dump may have no path here, or one that leads elsewhere.
JitInjector::ImageFolder JitInjector::folder_for(const resolve::RecordedDump& dump) {
  const auto pin = [](const std::string& folder) {
    return ImageFolder{folder,
                       UniqueFd(open((folder + "/").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC))};
  };
  const std::string path = read_link(path_of_fd(dump.file.get()));
  ImageFolder folder = pin(std::string(directory_name(path)));
  const UniqueFd named(openat(folder.pinned.get(), std::string(base_name(path)).c_str(),
                              O_PATH | O_NOFOLLOW | O_CLOEXEC));
  const CallersRights rights;
  if (named && is_same_file(named.get(), dump.file.get()) &&
      faccessat(folder.pinned.get(), ".", W_OK, AT_EACCESS) == 0)
    return folder;
  folder = pin(std::filesystem::current_path());
  diagnostics_.count(kImagesElsewhere, printable(dump.announcement.path), printable(folder.path));
  return folder;
}

void JitInjector::write_image(const JitImage& image, int32_t pid, const ImageFolder& folder,
                              mode_t mode) {
  // A runtime may give two functions one number, and two runs may have one pid.
  std::set<uint64_t>& numbers = numbers_[pid];
  const uint64_t number =
      numbers.contains(image.load.index) ? *numbers.rbegin() + 1 : image.load.index;
  numbers.insert(number);
  const std::string name = fmt::format("/jitted-{}-{}.so", pid, number);
  const std::string path = (folder.path == "/" ? "" : folder.path) + name;
  const std::string way = path_of_fd(folder.pinned.get()) + name;
  const CallersRights rights;
  Draft draft(way, mode);
  if (!draft || !image.write(draft.fd()) || !draft.replace(way))
    fail_errno("cannot write {}", path);
  reopen_by_name(draft.fd(), way);  // so that the cache sees who may read it
  images_.push_back({.build_id = image.build_id(), .path = path});
  cache_file(images_.back(), draft.fd(), paths_, diagnostics_);
}

void JitInjector::place(const resolve::RecordedDump& dump, const Placement& placement,
                        const JitImage& image, int32_t pid, const perfdata::BuildIdEntry& file) {
  perfdata::MmapRecord map{.pid = pid,
                           .tid = pid,
                           .size = image.load.code.size(),
                           .is_mmap2 = true,
                           .protection = PROT_READ | PROT_EXEC,
                           .flags = MAP_PRIVATE};
  if (placement.former_address) {
    map.start = map.file_offset = *placement.former_address;
    map.path = "//anon";
    placed_.erase({pid, map.start});
    add(dump.announcement, map, placement.time);
  }
  const AddressRange code = range_of(placement.address, map.size);
  placed_.erase(placed_.lower_bound({pid, code.start}), placed_.lower_bound({pid, code.end}));
  // perf reads unwind tables through the map, which must not take a neighbour's addresses for that.
  const AddressRange tables{code.end, range_of(code.start, image.size_with_unwinding()).end};
  if (!tables.empty() && placed_within(pid, tables).empty()) map.size += tables.size();
  placed_[{pid, code.start}] = code.end;
  map.start = code.start;
  map.file_offset = JitImage::kCodeOffset;
  map.build_id = file.build_id;
  map.path = file.path;
  add(dump.announcement, map, placement.time);
}

// When memory grows or changes its protection, the kernel reports the whole area anew. Such a
// record would take the place of the functions in it, so only its ends are kept.
void JitInjector::keep_off_placed_code(const resolve::KeptMap& later) {
  const AddressRange whole = range_of(later.map.start, later.map.size);
  const AddressRange placed = placed_within(later.map.pid, whole);
  if (placed.empty()) return;
  dropped_.emplace(later.map.pid, later.id.time, later.map.start);
  for (const AddressRange part :
       {AddressRange{whole.start, placed.start}, AddressRange{placed.end, whole.end}}) {
    if (part.empty()) continue;
    perfdata::MmapRecord map = later.map;
    map.path = later.path;
    map.file_offset += part.start - whole.start;
    map.start = part.start;
    map.size = part.size();
    add(later, map, later.id.time);
  }
}

AddressRange JitInjector::placed_within(int32_t pid, AddressRange range) const {
  auto first = placed_.lower_bound({pid, range.start});
  if (first != placed_.begin()) {
    const auto before = std::prev(first);
    if (before->first.first == pid && before->second > range.start) first = before;
  }
  const auto beyond = placed_.lower_bound({pid, range.end});
  if (first == beyond) return {};
  return {first->first.second, std::prev(beyond)->second};
}

void JitInjector::add(const resolve::KeptMap& model, const perfdata::MmapRecord& map,
                      uint64_t time) {
  perfdata::Sideband record{model.id, map};
  record.id.pid = map.pid;
  record.id.tid = map.tid;
  record.id.time = time;
  additions_.push_back({time});
  perfdata::encode_sideband(record, events_[model.event].attr, additions_.back().records);
}

}  // namespace kvmprof::inject
