#include "jit/jit_file_search.h"

#include <sys/utsname.h>

#include <algorithm>
#include <cerrno>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/format/inode.h"
#include "kvmprof/resolve/resolve_counters.h"
#include "kvmprof/symbols/jit/jit_dump.h"
#include "kvmprof/symbols/jit/jit_map.h"
#include "kvmprof/symbols/jit/runtime_files.h"
#include "kvmprof/symbols/symbols_counters.h"

namespace kvmprof::resolve {
namespace {

constexpr uint64_t kJitSecond = 1'000'000'000;

uint64_t earlier_by(uint64_t time, uint64_t span) { return time - std::min(time, span); }
uint64_t later_by(uint64_t time, uint64_t span) { return range_of(time, span).end; }

bool may_be_this_host(const std::string& name) {
  utsname names{};
  return name.empty() || (uname(&names) == 0 && name == names.nodename);
}

}  // namespace

JitFileSearch::JitFileSearch(const perfdata::Metadata& metadata, const symbols::SearchPaths& paths,
                             const ProcessRuns& runs, const ProcessRun& run, uint64_t time,
                             Diagnostics& diagnostics)
    : metadata_(metadata),
      paths_(paths),
      runs_(runs),
      run_(run),
      time_(time),
      diagnostics_(diagnostics),
      kept_(runs.kept_for(run, time)),
      is_here_(may_be_this_host(metadata.hostname)),
      present_start_(is_here_ ? symbols::process_start(run.pid) : std::nullopt) {
  if (kept_ && kept_->subject.wall_lead != 0) {
    wall_lead_ = kept_->subject.wall_lead;
  } else if (metadata.clock_data) {
    wall_lead_ = metadata.clock_data->wall_ns - metadata.clock_data->clock_ns;
  }
}

// The first and the last that the wall clock may have shown.
Range<uint64_t> JitFileSearch::on_wall_clock(uint64_t time) const {
  constexpr uint64_t kFinishing = 10 * kJitSecond;
  if (wall_lead_ && time_ != 0) return {time + *wall_lead_, time + *wall_lead_};
  const uint64_t now = clock_time(CLOCK_REALTIME);
  // A recording is written after its last record, but a copy of it may be much younger. Its clock
  // starts at the boot, but that need not be the present one.
  const uint64_t written = metadata_.file.modified > 0
                               ? (static_cast<uint64_t>(metadata_.file.modified) + 1) * kJitSecond
                               : now;
  const uint64_t latest = earlier_by(written, earlier_by(runs_.now(), time));
  const uint64_t in_this_boot = later_by(now - clock_time(CLOCK_MONOTONIC), time);
  return {earlier_by(std::min(latest, in_this_boot), kFinishing), latest};
}

// The times that a file may bear, if the run wrote it last.
Range<uint64_t> JitFileSearch::writing_time_of(const ProcessRun& run) const {
  uint64_t start = on_wall_clock(run.saw_start ? run.start : 0).start;
  if (&run == &run_ && kept_ && kept_->subject.started != 0) {
    start = kept_->subject.started;
  } else if (&run == &run_ && is_running()) {
    start = std::max(run.saw_start ? start : 0, present_start_.value_or(0));
  } else if (!run.saw_start && wall_lead_ && metadata_.clock_data) {
    // Not every clock starts at the boot.
    if (metadata_.clock_data->clock_ns > metadata_.clock_data->wall_ns / 2) start = 0;
  }
  return {earlier_by(start, symbols::kFileClockLagNs),
          run.end ? on_wall_clock(*run.end).end : UINT64_MAX};
}

bool JitFileSearch::is_running() const {
  if (!present_start_ || run_.end) return false;
  const uint64_t known = run_.saw_start ? run_.start : time_;
  return *present_start_ <= later_by(on_wall_clock(known).end, symbols::kFileClockLagNs);
}

UniqueFd JitFileSearch::if_it_fits(UniqueFd file, const std::string& path) const {
  // A tool may write the map for a process that has just ended.
  constexpr uint64_t kAfterlife = 2 * kJitSecond;
  if (!file) {
    if (errno != ENOENT) diagnostics_.count(symbols::kUnreadableFile, path, errno_text(errno));
    return {};
  }
  const uint64_t written = symbols::last_written(file.get());
  const Range<uint64_t> own = writing_time_of(run_);
  const auto may_have_written = [&](const ProcessRun* rival) {
    const Range<uint64_t> other = writing_time_of(*rival);
    return written >= other.start &&
           (rival->start > run_.start || later_by(written, symbols::kFileClockLagNs) < other.end);
  };
  const bool is_successors = present_start_ && !is_running() &&
                             *present_start_ > on_wall_clock(time_).end &&
                             later_by(written, symbols::kFileClockLagNs) >= *present_start_;
  if (!is_here_) {
    if (!kept_ || kept_->names.empty())
      diagnostics_.count(kJitFileOfAnotherMachine, path, printable(metadata_.hostname));
  } else if (written < own.start) {
    diagnostics_.count(symbols::kJitFileOlderThanProcess, path);
  } else if (written > later_by(own.end, kAfterlife) || is_successors) {
    diagnostics_.count(kJitFileNewerThanProcess, path);
  } else if (std::ranges::any_of(runs_.rivals_of(run_), may_have_written)) {
    diagnostics_.count(kJitFileOfEitherProgram, path);
  } else {
    return file;
  }
  return {};
}

// Whoever bundles a file, or puts it under --symfs, vouches for it. A copy's time says nothing.
UniqueFd JitFileSearch::open_given(const std::string& path) const {
  if (!paths_.symfs.empty()) return paths_.open(path);
  return paths_.bundle ? paths_.bundle->open(path) : UniqueFd();
}

std::optional<std::string> JitFileSearch::contents_of(const UniqueFd& file,
                                                      const std::string& path) const {
  if (!file) return std::nullopt;
  // The kernel's own files claim to be empty, and reading one can block or use up what it holds.
  if (file_size(file.get()) == 0) return "";
  std::optional<std::string> contents = try_read_file(path_of_fd(file.get()));
  if (!contents) diagnostics_.count(symbols::kUnreadableFile, path, errno_text(errno));
  return contents;
}

bool JitFileSearch::read_map(CodeHistory& history) const {
  std::string path = symbols::jit_map_path(run_.pid);
  UniqueFd file = open_given(path);
  if (!file && kept_ && !kept_->names.map.empty() && (run_.end || kept_->subject.skips_lines))
    return false;
  if (const auto own =
          !file && is_running() ? symbols::RuntimeFiles::of_thread(run_.pid) : std::nullopt) {
    UniqueFd found = own->open_map();
    if (!found && errno == EPERM) {
      diagnostics_.count(symbols::kJitFileOfAnotherUser, own->map_path());
      return false;
    }
    file = if_it_fits(std::move(found), own->map_path());
    if (file) path = own->map_path();
  }
  if (!file) file = if_it_fits(open_regular_file(path), path);
  const std::optional<std::string> text = contents_of(file, path);
  if (!text) return false;
  uint64_t skipped = 0;
  for (const symbols::Symbol& line :
       symbols::parse_jit_map(symbols::without_cut_line(*text, 0), skipped)) {
    if (history.add({line.start(), line.end(), 0, 0, std::string(line.name())})) continue;
    diagnostics_.count(kJitNamesOverlap, run_.pid);
    break;
  }
  if (skipped > 0) diagnostics_.count(symbols::kBadJitLines, path, skipped);
  return true;
}

UniqueFd JitFileSearch::open_dump() const {
  UniqueFd file = open_given(run_.dump_path);
  if (file) return file;
  if (is_running())
    file = open_regular_file_in(fmt::format("/proc/{}/root", run_.pid), run_.dump_path);
  if (!file) file = open_regular_file(run_.dump_path);
  const std::string path = printable(run_.dump_path);
  file = if_it_fits(std::move(file), path);
  if (file && run_.dump_inode.number != 0 &&
      !perfdata::has_inode_number(file.get(), run_.dump_inode)) {
    diagnostics_.count(kMappedFileReplaced, path);
    return {};
  }
  return file;
}

Range<uint64_t> JitFileSearch::plausible_dump_times() const {
  const perfdata::Attr& attr = metadata_.events.front().attr;
  if (!attr.has(perfdata::AttrFlag::UseClockId) || attr.clock_id != CLOCK_MONOTONIC) return {};
  // A process that outlived the recording may have gone on for long, but not for decades.
  constexpr uint64_t kYear = kJitSecond * 3600 * 24 * 365;
  return {run_.saw_start ? run_.start : 1,
          later_by(run_.end.value_or(time_), run_.end ? kJitSecond : kYear)};
}

bool JitFileSearch::read_dump(CodeHistory& history) const {
  if (run_.dump_path.empty()) return false;
  const std::string path = printable(run_.dump_path);
  const bool is_all_kept = kept_ && !kept_->names.dump.empty() && run_.end;
  const std::optional<std::string> bytes =
      contents_of(is_all_kept ? open_given(run_.dump_path) : open_dump(), path);
  if (!bytes) return false;

  symbols::JitDumpNames names;
  Bytes rest = as_bytes(*bytes);
  bool has_other_clock = false;
  for (auto& [range, name, time] : names.read(rest, plausible_dump_times())) {
    has_other_clock |= !time && history.find(range.start, 0).is_claimed;
    if (history.add(
            {range.start, range.end, time.value_or(0), time.value_or(UINT64_MAX), std::move(name)}))
      continue;
    diagnostics_.count(kJitNamesOverlap, run_.pid);
    break;
  }
  if (has_other_clock && !kept_) diagnostics_.count(kJitDumpHasOtherClock, path);
  if (names.is_damaged()) diagnostics_.count(symbols::kDamagedJitFile, path);
  return true;
}

}  // namespace kvmprof::resolve
