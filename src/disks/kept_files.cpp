#include "kept_files.h"

#include <elf.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/output_file.h"
#include "kvmprof/base/os/stop_request.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/disks/disks_counters.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/find/build_id_cache.h"

#include "disk_format.h"

namespace kvmprof::disks {
namespace {

constexpr uint64_t kMaxKeptFileSize = uint64_t{2} << 30;
constexpr int kDownloadStep = 1 << 20;  // a message of libguestfs holds under 4 MiB
constexpr size_t kMaxBuildsPerPath = 16;
constexpr mode_t kPrivateFolder = 0700;
constexpr std::string_view kGuestDebugFolder = "/usr/lib/debug";

// FNV-1a. A guest that makes two keys the same confuses only its own files.
std::string key_of(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

std::string user_cache_folder() {
  if (const auto& caller = sudo_caller(); caller && !caller->home.empty())
    return caller->home + "/.cache";
  if (const char* const cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache == '/')
    return cache;
  const char* const home = std::getenv("HOME");
  if (home == nullptr || *home == '\0') fail("no folder for a disk's files; set XDG_CACHE_HOME");
  return std::string(home) + "/.cache";
}

struct stat status_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) fail_errno("cannot open {}", printable(path));
  return status;
}

void make_kept_folder(const std::string& path) {
  const CallersRights rights;
  if (!make_directories(path, kPrivateFolder)) fail_errno("cannot make {}", path);
}

std::string debug_path_of(const BuildId& id) {
  return fmt::format("{}/{}.debug", kGuestDebugFolder, symbols::build_id_path(id));
}

}  // namespace

KeptFiles::KeptFiles(Disks disks, const std::string& recording) : disks_(std::move(disks)) {
  std::string identity;
  for (auto& disk : disks_) {
    // The inode tells a disk from the next one of its name. The times change while a VM runs.
    const ino_t inode = status_of(disk.path).st_ino;
    disk.format = safe_format_of(disk);
    disk.path = std::filesystem::canonical(disk.path);
    identity += fmt::format("{}\n{}\n{}\n", disk.path, disk.format, inode);
  }
  folder_ = fmt::format("{}/kvmprof/disks/{}", user_cache_folder(), key_of(identity));
  const struct stat file = status_of(recording);
  recording_key_ = fmt::format("{} {}.{}", file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

std::vector<std::string> KeptFiles::roots_with(const std::set<WantedFile>& files,
                                               Diagnostics& diagnostics) {
  std::string request = recording_key_;
  for (const WantedFile& file : files) request += path_of(file);
  const std::string view = fmt::format("{}/{}", folder_, key_of(request));
  std::vector<std::string> paths;
  for (const auto& disk : disks_) paths.push_back(disk.path);
  if (!is_directory(view)) {
    if (!files.empty()) {
      Appliance appliance;
      diagnostics.count(kOpeningDisks, join(paths, ", "), folder_);
      take_all(appliance, files);
    }
    link_all(files, view);
  }

  const auto is_lacking = [&](const WantedFile& file) { return !path_exists(path_of(file)); };
  if (const auto first = std::ranges::find_if(files, is_lacking); first != files.end()) {
    diagnostics.count(kNotOnDisks, join(paths, ", "), std::ranges::count_if(files, is_lacking),
                      first->path);
  }
  std::vector<std::string> roots;
  for (const int layer : list_numbered_entries(view))
    roots.push_back(fmt::format("{}/{}", view, layer));
  return roots;
}

std::string KeptFiles::path_of(const WantedFile& file) const {
  // A size proves too little for the file to serve another recording.
  const std::string proof = file.build_id.empty() ? recording_key_ : file.build_id.hex();
  return fmt::format(
      "{}/files/{}", folder_,
      key_of(fmt::format("{}\n{}\n{}\n{}", file.path, file.outer_path, file.size, proof)));
}

// What a kept file leads to is known only once it is there, so the list grows with each taken.
std::vector<KeptFiles::Sought> KeptFiles::with_debug_files(const WantedFile& program) const {
  std::vector<Sought> all{{program, {program.outer_path, program.path}}};
  auto elf = symbols::ElfFile::open(open_regular_file(path_of(program)));
  if (!elf) return all;

  // A container has its debug files under its own root.
  std::string_view root = program.outer_path;
  if (!consume_suffix(root, program.path)) root = {};
  const auto add = [&](WantedFile file, std::vector<std::string> places) {
    places.insert(places.begin(), file.path);
    for (size_t at = 0, count = root.empty() ? 0 : places.size(); at < count; ++at)
      places.push_back(std::string(root) + places[at]);
    all.push_back({std::move(file), std::move(places)});
  };

  const std::string mirror = std::string(kGuestDebugFolder) + program.path;
  std::vector<std::string> linked;
  if (const auto name = base_name(elf->contents(".gnu_debuglink").c_string()); !name.empty()) {
    const std::string beside(directory_name(program.path));
    for (const auto& folder : {std::string(directory_name(mirror)), beside + "/.debug", beside})
      linked.push_back(fmt::format("{}/{}", folder, name));
    std::erase(linked, program.path);
  }
  if (const BuildId& id = program.build_id; !id.empty()) {
    linked.insert(linked.end(), {mirror + ".debug", mirror});
    add({.path = debug_path_of(id), .build_id = id}, linked);
  } else if (const auto path = linked.empty() ? std::nullopt : plain_guest_path(linked.front())) {
    add({.path = *path}, linked);  // whoever reads it compares the link's checksum
  }

  if (auto debug = symbols::ElfFile::open(open_regular_file(path_of(all.back().file))))
    elf = std::move(debug);
  ByteReader link = elf->contents(".gnu_debugaltlink");
  const std::string name(link.c_string());
  if (const BuildId id(link.rest()); !id.empty()) {
    const auto near = [&](const std::string& path) {
      return fmt::format("{}/{}", directory_name(path), name);
    };
    add({.path = debug_path_of(id), .build_id = id},
        {name, near(all.back().file.path), near(mirror)});
  }
  return all;
}

void KeptFiles::take_all(Appliance& appliance, const std::set<WantedFile>& files) {
  make_kept_folder(folder_ + "/files");
  appliance.launch(disks_);
  bool has_mounted = false;
  for (const Appliance::Mounts& system : appliance.find_systems()) {
    if (!appliance.mount(system)) continue;
    has_mounted = true;
    for (const WantedFile& file : files) {
      for (size_t next = 0;; ++next) {
        const std::vector<Sought> all = with_debug_files(file);
        if (next >= all.size()) break;
        take(appliance, all[next]);
      }
    }
  }
  appliance.check_alive();
  if (!has_mounted)
    fail("libguestfs found no file system that it can mount in {}", printable(disks_[0].path));
}

void KeptFiles::take(Appliance& appliance, const Sought& sought) {
  if (path_exists(path_of(sought.file))) return;
  for (const std::string& place : sought.places) {
    const std::optional<std::string> path = plain_guest_path(place);
    if (path && download(appliance, *path, sought.file)) return;
  }
}

bool KeptFiles::download(Appliance& appliance, const std::string& place, const WantedFile& file) {
  const uint64_t size = appliance.size_of(place).value_or(0);
  if (size == 0 || size > std::min(kMaxKeptFileSize, allowance_)) return false;
  if (file.build_id.empty() && file.size != 0 && size != file.size) return false;

  OutputFile copy(path_of(file));
  for (uint64_t done = 0; done < size; done += kDownloadStep) {
    const uint64_t step = std::min<uint64_t>(kDownloadStep, size - done);
    const std::string part = appliance.read(place, done, static_cast<int>(step));
    allowance_ -= step;
    if (part.size() != step || (done == 0 && !part.starts_with(ELFMAG))) return false;
    if (!write_fully(copy.fd(), as_bytes(part))) fail_errno("cannot write {}", copy.name());
  }
  const auto elf = symbols::ElfFile::open(open_regular_file(path_of_fd(copy.fd())));
  if (!elf || (!file.build_id.empty() && elf->build_id() != file.build_id)) return false;
  copy.commit();
  return true;
}

// Only folders and hard links are made, so no path can lead elsewhere.
void KeptFiles::link_all(const std::set<WantedFile>& files, const std::string& view) const {
  const CallersRights rights;
  const HeldSignals held;
  const std::string draft = fmt::format("{}.{}", view, getpid());
  make_kept_folder(draft + "/0");
  std::set<std::string> linked;
  for (const WantedFile& program : files) {
    for (const Sought& sought : with_debug_files(program)) {
      const std::string kept = path_of(sought.file);
      if (!path_exists(kept) || !linked.insert(kept).second) continue;
      for (size_t layer = 0; layer < kMaxBuildsPerPath; ++layer) {
        const std::string path = fmt::format("{}/{}{}", draft, layer, sought.file.path);
        if (make_directories(std::string(directory_name(path)), kPrivateFolder) &&
            link(kept.c_str(), path.c_str()) == 0)
          break;
        if (errno != EEXIST && errno != ENOTDIR && errno != ENAMETOOLONG)
          fail_errno("cannot make {}", printable(path));
      }
    }
  }
  if (rename(draft.c_str(), view.c_str()) == 0) return;
  if (errno != ENOTEMPTY && errno != EEXIST) fail_errno("cannot make {}", view);
  std::error_code ignored;  // another run was quicker, with the same files
  std::filesystem::remove_all(draft, ignored);
}

}  // namespace kvmprof::disks
