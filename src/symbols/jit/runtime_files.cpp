#include "kvmprof/symbols/jit/runtime_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include <fmt/core.h>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/text.h"

namespace kvmprof::symbols {
namespace {

constexpr uint64_t kNsPerSecond = 1'000'000'000;

bool is_our_tmp(int folder) {
  struct stat theirs{};
  struct stat ours{};
  return fstat(folder, &theirs) == 0 && stat("/tmp", &ours) == 0 && theirs.st_dev == ours.st_dev &&
         theirs.st_ino == ours.st_ino;
}

}  // namespace

uint64_t last_written(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0 || status.st_mtim.tv_sec < 0) return 0;
  const uint64_t seconds =
      std::min<uint64_t>(static_cast<uint64_t>(status.st_mtim.tv_sec), INT64_MAX / kNsPerSecond);
  return (seconds * kNsPerSecond) + static_cast<uint64_t>(status.st_mtim.tv_nsec);
}

std::optional<uint64_t> process_start(int32_t pid) {
  constexpr int kFieldsBeforeStart = 19;  // after the name
  const std::string text = try_read_file(fmt::format("/proc/{}/stat", pid)).value_or("");
  std::string_view fields = std::string_view(text).substr(text.rfind(')') + 1);
  for (int field = 0; field < kFieldsBeforeStart; ++field) take_word(fields);
  const std::optional<uint64_t> ticks = parse_integer(take_word(fields));
  if (!ticks) return std::nullopt;
  const uint64_t boot = clock_time(CLOCK_REALTIME) - clock_time(CLOCK_BOOTTIME);
  return boot + (*ticks * (kNsPerSecond / static_cast<uint64_t>(sysconf(_SC_CLK_TCK))));
}

bool is_anonymous(std::string_view path) {
  constexpr auto kPrefixes =
      std::to_array<std::string_view>({"//anon", "/dev/zero", "/anon_hugepage", "[stack", "[heap]",
                                       "/SYSV", "[anon:", "[anon_shmem:"});
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return path.starts_with(prefix); });
}

bool may_be_code_memory(std::string_view path, uint32_t mapping_flags) {
  constexpr auto kPrefixes =
      std::to_array<std::string_view>({"/memfd:", "/dev/shm/", "/dev/ashmem"});
  // No loader maps a program as shared.
  return (mapping_flags & MAP_SHARED) != 0 || path.ends_with(" (deleted)") ||
         std::ranges::any_of(kPrefixes, [&](auto prefix) { return path.starts_with(prefix); });
}

std::string jit_map_path(int32_t pid) { return fmt::format("/tmp/perf-{}.map", pid); }

std::optional<RuntimeFiles> RuntimeFiles::of_thread(int32_t tid) {
  const std::string root = fmt::format("/proc/{}/root", tid);
  const ProcessStatus status(tid);
  const std::optional<uint32_t> user = status.last_number("Uid");  // the one that owns new files
  std::optional<uint32_t> pid = status.last_number("NStgid");
  if (!pid) pid = status.number("Tgid");
  UniqueFd tmp = open_folder_in(root, "/tmp");
  if (!user || !pid || !tmp) return std::nullopt;
  RuntimeFiles files(tid, *user, jit_map_path(static_cast<int32_t>(*pid)));
  if (!is_our_tmp(tmp.get())) {
    files.map_path_.insert(0, root);
    files.own_tmp_ = std::move(tmp);
  }
  return files;
}

RuntimeFiles RuntimeFiles::of_own_process(int32_t pid) {
  return {pid, geteuid(), jit_map_path(pid)};
}

UniqueFd RuntimeFiles::open_map() const {
  const std::string name(base_name(map_path_));
  if (!own_tmp_) return if_owner_fits(open_regular_file(map_path_));
  UniqueFd file = open_regular_file_in(path_of_fd(own_tmp_.get()), name);
  // A link may lead out of /tmp, and is then followed as the process would.
  if (!file && errno == ENOENT)
    file = open_regular_file_in(fmt::format("/proc/{}/root", tid_), "/tmp/" + name);
  return if_owner_fits(std::move(file));
}

UniqueFd RuntimeFiles::if_owner_fits(UniqueFd file) const {
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return {};
  // A server may have given up root since it was first seen.
  if (status.st_uid == user_ || (status.st_uid == 0 && (status.st_mode & S_IROTH) != 0) ||
      status.st_uid == ProcessStatus(tid_).last_number("Uid")) {
    return file;
  }
  errno = EPERM;
  return {};
}

}  // namespace kvmprof::symbols
