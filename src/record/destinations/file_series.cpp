#include "destinations/file_series.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>

#include <fmt/chrono.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file_copy.h"
#include "kvmprof/base/os/output_file.h"
#include "kvmprof/base/os/reopen.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/record/record_counters.h"

namespace kvmprof::record {
namespace {

constexpr std::chrono::milliseconds kStampStep{10};

// perf's form: the local time, down to hundredths of a second.
std::string with_stamp(const std::string& path, std::chrono::system_clock::time_point time) {
  return fmt::format("{}.{:%Y%m%d%H%M%S}{:02}", path,
                     fmt::localtime(std::chrono::system_clock::to_time_t(time)),
                     time.time_since_epoch() % std::chrono::seconds(1) / kStampStep);
}

UniqueFd second_descriptor(int fd) { return UniqueFd(fcntl(fd, F_DUPFD_CLOEXEC, 0)); }

}  // namespace

FileSeries::FileSeries(std::string path, int first, std::optional<uint64_t> max_files,
                       Diagnostics& diagnostics)
    : path_(std::move(path)),
      max_files_(max_files),
      diagnostics_(diagnostics),
      current_(second_descriptor(first)),
      current_name_(path_) {
  if (!current_) fail_errno("cannot write to {}", path_);
  std::error_code none;
  absolute_path_ = std::filesystem::absolute(path_, none);
}

bool FileSeries::was_overwritten() const {
  return current_ &&
         lseek(current_.get(), 0, SEEK_CUR) != static_cast<off_t>(file_size(current_.get()));
}

void FileSeries::disown() {
  diagnostics_.count(kSeriesFileOverwritten, current_name_);
  current_ = {};
}

std::optional<FileSeries::Fingerprint> FileSeries::fingerprint_of(int folder_or_file,
                                                                  const std::string& name) {
  struct stat status{};
  if (fstatat(folder_or_file, name.c_str(), &status, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0)
    return std::nullopt;
  return Fingerprint(status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

bool FileSeries::names_current(const std::string& name) const {
  struct stat named{};
  struct stat opened{};
  return lstat(name.c_str(), &named) == 0 && fstat(current_.get(), &opened) == 0 &&
         named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

// Empty if the file has no name that we can find.
std::string FileSeries::find_current() const {
  for (const std::string& name :
       {current_name_, current_name_ + ".old", read_link(path_of_fd(current_.get()))}) {
    if (names_current(name)) return name;
  }
  return {};
}

// Gives the name, or none with errno set.
std::string FileSeries::take_stamped_name(const std::string& stem,
                                          const std::function<bool(const std::string&)>& take) {
  last_stamp_ = std::max(std::chrono::system_clock::now(), last_stamp_ + kStampStep);
  for (;; last_stamp_ += kStampStep) {
    std::string name = with_stamp(stem, last_stamp_);
    if (take(name)) return name;
    if (errno != EEXIST) return {};
  }
}

void FileSeries::put_aside() {
  const CallersRights rights;
  ++finished_files_;
  const std::string found = find_current();
  last_name_ = found;
  if (found.empty()) return restore_current();
  // Another recorder moves what it finds to ".old", where the next one would replace it.
  const bool is_in_folder = found == current_name_ || found == current_name_ + ".old";
  const bool went_with_folder = !is_in_folder && base_name(found) == base_name(current_name_);
  if (!is_in_folder && !went_with_folder)
    return diagnostics_.count(kSeriesFileMoved, current_name_, found);

  const std::string stem =
      is_in_folder ? path_ : fmt::format("{}/{}", directory_name(found), base_name(path_));
  const std::string name = take_stamped_name(
      stem, [&](const std::string& tried) { return rename_unless_taken(found, tried); });
  if (name.empty()) {
    if (errno == ENOENT) return restore_current();
    return diagnostics_.count(kSeriesFileNotRenamed, found, errno_text(errno));
  }
  if (names_current(name)) return keep(name, current_.get());
  // Another file took its place between the look and the rename.
  rename_unless_taken(name, found);
  restore_current();
}

void FileSeries::restore_current() {
  std::optional<Draft> copy;
  std::string name;
  if (make_draft(copy) && copy_contents(current_.get(), copy->fd())) {
    name = take_stamped_name(path_, [&](const std::string& tried) { return copy->create(tried); });
  }
  if (name.empty()) fail_errno("{} is gone, and cannot be written again", current_name_);
  diagnostics_.count(kSeriesFileRestored, current_name_, name);
  keep(name, copy->fd());
}

// The fingerprint comes from the descriptor, since the name may be another file's already.
void FileSeries::keep(const std::string& name, int file) {
  last_name_ = name;
  diagnostics_.status(kFileFinished, name);
  if (!max_files_) return;
  kept_.push_back({name, fingerprint_of(file, "")});
  if (kept_.size() <= *max_files_) return;
  const Finished oldest = std::move(kept_.front());
  kept_.pop_front();
  const std::optional<Fingerprint> present = fingerprint_of(AT_FDCWD, oldest.name);
  if (!present) return;
  if (present != oldest.fingerprint) return diagnostics_.count(kOldFileChanged, oldest.name);
  if (unlink(oldest.name.c_str()) == 0) {
    ++deleted_files_;
  } else if (errno != ENOENT) {
    diagnostics_.count(kOldFileNotDeleted, oldest.name, errno_text(errno));
  }
}

bool FileSeries::make_draft(std::optional<Draft>& draft) {
  if (draft.emplace(path_, OutputFile::kPrivate)) return true;
  if (errno != ENOENT || absolute_path_.empty()) return false;
  // The folder is gone. If it was the working one, only its full path can lead to a new one.
  path_ = absolute_path_;
  return make_directories(std::string(directory_name(path_)), ACCESSPERMS) &&
         draft.emplace(path_, OutputFile::kPrivate);
}

UniqueFd FileSeries::prepare_next() {
  const CallersRights rights;
  return make_draft(next_) ? second_descriptor(next_->fd()) : UniqueFd();
}

void FileSeries::begin_next() {
  const CallersRights rights;
  current_ = {};
  current_ = second_descriptor(next_->fd());
  current_name_ = path_;
  // If the folder has just gone, the file stays without a name, and put_aside() restores it.
  for (int number = getpid(); !next_->create(current_name_) && errno == EEXIST; ++number) {
    current_name_ = fmt::format("{}.run{}", path_, number);
  }
  next_.reset();
  reopen_by_name(current_.get(), current_name_);
  if (current_name_ != path_) diagnostics_.count(kSeriesNameTaken, path_, current_name_);
}

std::string FileSeries::description() const {
  return fmt::format(
      "{} called {}.TIME{}", count_of(finished_files_, "file"), path_,
      deleted_files_ > 0 ? fmt::format(", {} of them since deleted", deleted_files_) : "");
}

std::unique_ptr<FileSeries> make_series(const RecordSettings& settings, const OutputFile& first,
                                        Diagnostics& diagnostics) {
  if (!settings.switching && !settings.stamps_name) return nullptr;
  if (first.is_in_place()) {
    fail("{} needs a regular file, not {}",
         settings.switching ? "--switch-output" : "--timestamp-filename", first.name());
  }
  return std::make_unique<FileSeries>(first.target(), first.fd(),
                                      settings.switching.value_or(SwitchSettings()).max_files,
                                      diagnostics);
}

}  // namespace kvmprof::record
