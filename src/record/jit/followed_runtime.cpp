#include "jit/followed_runtime.h"

#include <sys/stat.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/format/inode.h"
#include "kvmprof/record/record_counters.h"
#include "kvmprof/symbols/jit/jit_map.h"
#include "kvmprof/symbols/symbols_counters.h"

namespace kvmprof::record {
namespace {

using symbols::kFileClockLagNs;

bool has_no_name(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 && status.st_nlink == 0;
}

// On the recording's clock, a time by which the piece was surely written.
uint64_t surely_written(const GrowingFile::Piece& piece, const std::optional<ClockBridge>& clock) {
  if (!clock) return UINT64_MAX;
  return clock->from_wall(std::min(piece.written + kFileClockLagNs, clock_time(CLOCK_REALTIME)));
}

}  // namespace

void FollowedRuntime::open_map(int32_t tid) {
  if (!seeks_map_ || (map_ && !has_no_name(map_->fd()))) return;
  if (!files_) files_ = symbols::RuntimeFiles::of_thread(tid);
  if (!files_) files_ = symbols::RuntimeFiles::of_own_process(subject_.pid);
  map_path_ = files_->map_path();
  UniqueFd file = files_->open_map();
  if (!file) {
    if (errno == ENOENT) return;
    seeks_map_ = false;
    return errno == EPERM ? diagnostics_->count(symbols::kJitFileOfAnotherUser, map_path_)
                          : diagnostics_->count(kJitFileNotKept, map_path_, errno_text(errno));
  }
  map_.emplace(std::move(file));
  map_read_ = map_written_;
  is_map_stale_ = symbols::last_written(map_->fd()) + kFileClockLagNs < subject_.started;
  subject_.skips_lines = is_map_stale_;
  if (is_map_stale_) map_->skip_all();
}

void FollowedRuntime::open_dump(const perfdata::MmapRecord& marker) {
  const auto is_marked = [&](int fd) { return perfdata::has_inode(fd, marker.inode); };
  if (dump_ && is_marked(dump_->fd())) return;
  dump_path_ = printable(marker.path);
  const std::string path(marker.path);
  const std::string proc = fmt::format("/proc/{}", marker.tid);
  // The process has mapped this very inode, so it may read it.
  std::array ways = {open_regular_file(fmt::format("{}/map_files/{:x}-{:x}", proc, marker.start,
                                                   marker.start + marker.size)),
                     open_regular_file_in(proc + "/root", path), open_regular_file(path)};
  for (UniqueFd& file : ways) {
    if (!file || !is_marked(file.get())) continue;
    dump_.emplace(std::move(file));
    dump_names_ = {};
    return;
  }
  diagnostics_->count(kJitFileNotKept, dump_path_, "it is gone, or may not be read");
}

void FollowedRuntime::hand_map_to(FollowedRuntime& successor, uint64_t exec) {
  if (!map_ || symbols::last_written(map_->fd()) + kFileClockLagNs < exec) return;
  successor.map_path_ = map_path_;
  successor.subject_.skips_lines = map_->taken() > 0;
  successor.map_ = std::exchange(map_, std::nullopt);
  seeks_map_ = false;
}

void FollowedRuntime::read(const std::optional<ClockBridge>& clock, bool is_final,
                           const Outlet& outlet) {
  // The first piece of a file may be a short one.
  const int most_pieces = is_final ? 33 : 2;
  if (!std::exchange(is_announced_, true)) outlet(subject_);
  if (!map_) open_map(subject_.pid);
  bool has_more = true;
  for (int pieces = 0; has_more && pieces < most_pieces; ++pieces) {
    Entries lines;
    Entries loads;
    has_more = map_ && read_map(clock, is_final, lines);
    has_more |= dump_ && read_dump(clock, loads);
    give(std::move(lines), false, outlet);
    give(std::move(loads), true, outlet);
  }
  if (!is_final) return;
  if (has_more) diagnostics_->count(kJitFileNotKept, dump_ ? dump_path_ : map_path_, "too large");
  if (is_map_stale_) diagnostics_->count(symbols::kJitFileOlderThanProcess, map_path_);
}

bool FollowedRuntime::read_map(const std::optional<ClockBridge>& clock, bool is_final,
                               Entries& entries) {
  const uint64_t now = clock ? clock->from_monotonic(clock_time(CLOCK_MONOTONIC)) : 0;
  const GrowingFile::Piece piece = map_->peek();
  if (piece.is_restart) {
    // A snapshot tells only that code changed at some time since the one before.
    map_read_ = map_written_;
    subject_.skips_lines = false;
  }
  const std::string_view bytes = piece.bytes;
  const std::string_view lines = is_final && piece.is_last
                                     ? symbols::without_cut_line(bytes, map_->taken())
                                     : bytes.substr(0, bytes.rfind('\n') + 1);
  if (lines.empty() && bytes.size() == GrowingFile::kLargestPiece) {
    seeks_map_ = false;
    give_up(map_, map_path_);
    return false;
  }
  if (!lines.empty()) {
    is_map_stale_ = false;
    const uint64_t written = surely_written(piece, clock);
    uint64_t skipped = 0;
    for (const symbols::Symbol& line : symbols::parse_jit_map(lines, skipped)) {
      entries.push_back({line.start(), line.end(), std::min(map_read_, written), written,
                         std::string(line.name())});
    }
    if (skipped > 0) diagnostics_->count(symbols::kBadJitLines, map_path_, skipped);
    map_->take_up_to(map_->taken() + lines.size());
    if (clock) map_written_ = written;
  }
  if (!piece.is_last) return true;
  if (lines.size() == bytes.size()) map_read_ = now;
  // Another file may have taken its name.
  open_map(subject_.pid);
  return map_->taken() == 0 && lines.size() == bytes.size() && file_size(map_->fd()) > 0;
}

bool FollowedRuntime::read_dump(const std::optional<ClockBridge>& clock, Entries& entries) {
  constexpr uint64_t kLeeway = 1'000'000'000;
  const GrowingFile::Piece piece = dump_->peek();
  if (piece.is_restart) dump_names_ = {};
  Range<uint64_t> plausible;
  if (clock) {
    const uint64_t age = clock->wall - std::min(clock->wall, subject_.started) + kLeeway;
    plausible = {clock->monotonic - std::min(clock->monotonic - 1, age),
                 clock_time(CLOCK_MONOTONIC)};
  }
  const uint64_t written = surely_written(piece, clock);
  Bytes rest = as_bytes(piece.bytes);
  for (auto& [range, name, time] : dump_names_.read(rest, plausible)) {
    const uint64_t loaded = time && clock ? clock->from_monotonic(*time) : 0;
    entries.push_back({range.start, range.end, loaded - std::min(loaded, ClockBridge::kErrorNs),
                       time ? loaded + ClockBridge::kErrorNs : written, std::move(name)});
  }
  if (dump_names_.is_damaged() || rest.size() == GrowingFile::kLargestPiece) {
    give_up(dump_, dump_path_);
    return false;
  }
  if (const size_t taken = piece.bytes.size() - rest.size(); taken > 0)
    dump_->take_up_to(dump_->taken() + taken);
  return !piece.is_last;
}

void FollowedRuntime::give(Entries entries, bool is_from_dump, const Outlet& outlet) {
  if (entries.empty()) return;
  perfdata::JitNames names = subject_;
  names.is_from_dump = is_from_dump;
  names.entries = std::move(entries);
  outlet(names);
}

void FollowedRuntime::give_up(std::optional<GrowingFile>& file, const std::string& path) {
  diagnostics_->count(symbols::kDamagedJitFile, path);
  file.reset();
}

}  // namespace kvmprof::record
