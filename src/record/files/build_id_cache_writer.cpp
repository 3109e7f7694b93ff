#include "files/build_id_cache_writer.h"

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/os/stop_request.h"
#include "kvmprof/events/open/signals.h"
#include "kvmprof/record/record_counters.h"

namespace kvmprof::record {
namespace {

using symbols::CachedFile;

constexpr uint64_t kCopyingAfterStopNs = 3'000'000'000;

// Read anew, since even a file that we hold can have been overwritten in place.
std::shared_ptr<const symbols::ElfFile> open_if_unchanged(const MappedFile& file) {
  auto elf = symbols::ElfFile::open(
      open_regular_file(file.held ? path_of_fd(file.held->fd()) : file.path));
  return elf && elf->build_id() == file.build_id ? elf : nullptr;
}

}  // namespace

BuildIdCacheWriter::~BuildIdCacheWriter() {
  const std::scoped_lock lock(mutex_);
  must_stop_ = true;
  changed_.notify_all();
}

void BuildIdCacheWriter::store(const BuildId& id, CachedFile kind, std::string_view name,
                               Bytes contents) {
  if (!cache_.store(id, kind, name, contents)) note_failure(errno);
}

void BuildIdCacheWriter::store(MappedFile& file) {
  file.saved = true;
  {
    std::unique_lock lock(mutex_);
    // All paths of one build share an entry, so the copier must not start on any of them meanwhile.
    std::erase_if(queue_, [&](const MappedFile& other) { return other.build_id == file.build_id; });
    changed_.wait(lock, [&] { return !being_copied_ || being_copied_->build_id != file.build_id; });
  }
  if (const auto elf = open_if_unchanged(file)) {
    if (copy(file, elf->fd())) return;
    errno == ECANCELED ? diagnostics_.count(kNotCachedInTime, file.path) : note_failure(errno);
  } else if (file.mode == perfdata::CpuMode::User && !has(file.build_id, CachedFile::Elf)) {
    diagnostics_.count(kChangedBeforeSaving, file.path);
  }
}

void BuildIdCacheWriter::store_in_background(const MappedFile& file, bool is_urgent) {
  if (has(file.build_id, CachedFile::Elf)) return;
  if (!copier_.joinable()) {
    copier_ =
        events::start_thread_without_signals("kvmprof-cache", [this] { copy_queued_files(); });
    if (!copier_.joinable()) return;
  }
  const std::scoped_lock lock(mutex_);
  queue_.insert(is_urgent ? queue_.begin() : queue_.end(), file);
  changed_.notify_all();
}

void BuildIdCacheWriter::copy_queued_files() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return must_stop_ || !queue_.empty(); });
    if (must_stop_) return;
    const MappedFile& file = being_copied_.emplace(std::move(queue_.front()));
    queue_.pop_front();
    lock.unlock();
    try {
      const auto elf = open_if_unchanged(file);
      if (elf) copy(file, elf->fd());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): store() will fail alike
    }
    lock.lock();
    being_copied_.reset();
    changed_.notify_all();
  }
}

bool BuildIdCacheWriter::is_copying(const std::function<bool(const MappedFile&)>& matches) {
  const std::scoped_lock lock(mutex_);
  return (being_copied_ && matches(*being_copied_)) || std::ranges::any_of(queue_, matches);
}

// A file that is still at its path has its names without a copy, so it must not hold up the end.
bool BuildIdCacheWriter::copy(const MappedFile& file, int fd) {
  return cache_.store(file.build_id, CachedFile::Elf, file.path, fd,
                      [&] { return must_stop_ || (is_out_of_time() && !file.is_unreachable()); });
}

bool BuildIdCacheWriter::is_out_of_time() {
  if (!stop_was_requested()) return false;
  const uint64_t now = clock_time(CLOCK_MONOTONIC);
  uint64_t unset = 0;
  deadline_.compare_exchange_strong(unset, now + kCopyingAfterStopNs);
  return now > deadline_;
}

void BuildIdCacheWriter::note_failure(int code) {
  if (code == ENOSPC || code == EDQUOT || code == EFBIG) lack_of_room_ = code;
  diagnostics_.count(kCacheNotFilled, errno_text(code));
}

void BuildIdCacheWriter::fail_if_full() const {
  if (lack_of_room_ == 0) return;
  fail("the recording is whole, but some of its programs or symbols are not in {}: {}", directory_,
       errno_text(lack_of_room_));
}

}  // namespace kvmprof::record
