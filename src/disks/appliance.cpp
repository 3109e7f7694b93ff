#include "appliance.h"

#include <algorithm>
#include <cstdlib>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

namespace kvmprof::disks {
namespace {

// The tags of optional arguments. libguestfs never changes its ABI, so the build needs no header.
constexpr int kDriveReadOnly = 0;
constexpr int kDriveFormat = 1;
constexpr int kFollowSymlinks = 0;
constexpr int kEndOfTags = -1;

constexpr size_t kMaxSystems = 16;
constexpr size_t kMaxMounts = 64;

void free_answer(void* answer) { std::free(answer); }

std::vector<std::string> take_strings(char** list) {
  const CHandle<char*, free_answer> owner(list);
  std::vector<std::string> strings;
  for (; list != nullptr && *list != nullptr; ++list)
    strings.emplace_back(CHandle<char, free_answer>(*list).get());
  return strings;
}

}  // namespace

Appliance::Appliance() {
  try {
    close_ = library_.function<void(void*)>("guestfs_close");
  } catch (const Error&) {
    fail("reading a guest's disk takes libguestfs; install libguestfs0 (on Fedora: libguestfs)");
  }
  handle_ = library_.function<void*()>("guestfs_create")();
  if (handle_ == nullptr) fail_errno("cannot set up libguestfs");
  call<void, void*, void*>("guestfs_set_error_handler", nullptr, nullptr);  // else it prints
}

Appliance::~Appliance() { close_(handle_); }

void Appliance::launch(const Disks& disks) {
  auto* const add = library_.function<int(void*, const char*, ...)>("guestfs_add_drive_opts");
  for (const auto& [path, format] : disks) {
    if (add(handle_, path.c_str(), kDriveReadOnly, 1, kDriveFormat, format.c_str(), kEndOfTags) < 0)
      fail_at("open " + printable(path));
  }
  if (call<int>("guestfs_launch") < 0) fail_at("start its appliance");
}

std::vector<Appliance::Mounts> Appliance::find_systems() {
  std::vector<Mounts> systems;
  for (const std::string& root : take_strings(call<char**>("guestfs_inspect_os"))) {
    if (systems.size() == kMaxSystems) break;
    const auto pairs = take_strings(call<char**>("guestfs_inspect_get_mountpoints", root.c_str()));
    Mounts& mounts = systems.emplace_back(Mounts{{"/", root}});
    for (size_t at = 0; at + 1 < pairs.size() && mounts.size() < kMaxMounts; at += 2)
      mounts.emplace(pairs[at], pairs[at + 1]);
  }
  if (!systems.empty()) return systems;
  const auto pairs = take_strings(call<char**>("guestfs_list_filesystems"));
  for (size_t at = 0; at + 1 < pairs.size() && systems.size() < kMaxSystems; at += 2) {
    if (pairs[at + 1] != "swap" && pairs[at + 1] != "unknown")
      systems.push_back(Mounts{{"/", pairs[at]}});
  }
  return systems;
}

bool Appliance::mount(const Mounts& mounts) {
  call<int>("guestfs_umount_all");
  // A folder sorts before those in it. An fstab may also name file systems of other disks.
  return std::ranges::all_of(mounts, [&](const auto& entry) {
    const auto& [folder, device] = entry;
    return call<int>("guestfs_mount_ro", device.c_str(), folder.c_str()) == 0 || folder != "/";
  });
}

std::optional<uint64_t> Appliance::size_of(const std::string& path) {
  auto* const is_file = library_.function<int(void*, const char*, ...)>("guestfs_is_file_opts");
  if (is_file(handle_, path.c_str(), kFollowSymlinks, 1, kEndOfTags) != 1) return std::nullopt;
  const auto size = call<int64_t>("guestfs_filesize", path.c_str());
  return size < 0 ? std::nullopt : std::optional(static_cast<uint64_t>(size));
}

std::string Appliance::read(const std::string& path, uint64_t offset, int size) {
  size_t count = 0;
  const CHandle<char, free_answer> bytes(
      call<char*>("guestfs_pread", path.c_str(), size, static_cast<int64_t>(offset), &count));
  return bytes ? std::string(bytes.get(), std::min(count, static_cast<size_t>(size))) : "";
}

void Appliance::check_alive() {
  if (call<int>("guestfs_ping_daemon") < 0) fail_at("keep its appliance running");
}

void Appliance::fail_at(const std::string& step) {
  const char* const text = call<const char*>("guestfs_last_error");
  std::string_view cause = text != nullptr ? text : "";
  fail("libguestfs could not {} (libguestfs-test-tool checks it): {}", step,
       printable(take_until(cause, '\n')));
}

}  // namespace kvmprof::disks
