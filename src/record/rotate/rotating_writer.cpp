#include "rotate/rotating_writer.h"

#include <algorithm>
#include <cstdio>
#include <ctime>

#include <fmt/chrono.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"

namespace kvmprof::record {
namespace {

constexpr std::chrono::milliseconds kStampStep{10};

// perf's form: the local time, down to hundredths of a second.
std::string with_stamp(const std::string& path, std::chrono::system_clock::time_point time) {
  return fmt::format("{}.{:%Y%m%d%H%M%S}{:02}", path,
                     fmt::localtime(std::chrono::system_clock::to_time_t(time)),
                     time.time_since_epoch() % std::chrono::seconds(1) / kStampStep);
}

}  // namespace

RotatingWriter::RotatingWriter(const events::RecordSettings& settings, OutputFile& first,
                               const perfdata::Metadata& metadata, Diagnostics& diagnostics)
    : settings_(settings),
      diagnostics_(diagnostics),
      name_(first.name()),
      standing_(metadata.events) {
  if (settings.switching) {
    if (first.is_in_place()) fail("--switch-output needs a regular file, not {}", name_);
    sorter_.emplace(metadata.events, std::bind_front(&RotatingWriter::write_sorted, this));
  }
  start_file(first, metadata);
}

void RotatingWriter::start_file(OutputFile& file, const perfdata::Metadata& metadata) {
  writer_.emplace(file.take_fd(),
                  perfdata::Writer::Settings{.name = name_,
                                             .pipe_format = file.is_stream(),
                                             .compression_level = settings_.compression_level},
                  metadata);
}

void RotatingWriter::finish_init() {
  writer_->finish_init();
  initial_size_ = writer_->size();
}

void RotatingWriter::write_sorted(const perfdata::Record& record, Bytes encoded) {
  writer_->write(encoded);
  standing_.add(record, encoded);
  if (record.type == perfdata::RecordType::FinishedRound) ++rounds_;
  if (record.type == perfdata::RecordType::Sample) {
    const perfdata::TimeSpan span =
        sample_times_.value_or(perfdata::TimeSpan{record.time, record.time});
    sample_times_ = {std::min(span.first, record.time), std::max(span.last, record.time)};
  }
}

// The end of a round sets free the records of the one before.
void RotatingWriter::ask_for_switch() { last_round_ = last_round_.value_or(rounds_ + 2); }

bool RotatingWriter::switch_is_due() const {
  if (!settings_.switching) return false;
  if (last_round_ && rounds_ >= *last_round_) return true;
  // Were its beginning counted, a file could be full without a single sample.
  const std::optional<uint64_t> limit = settings_.switching->size;
  return limit && sample_times_ && writer_->size() - initial_size_ >= *limit;
}

void RotatingWriter::switch_file(const perfdata::Metadata& metadata) {
  finish_file(metadata);
  OutputFile next(settings_.output);
  start_file(next, metadata);
  writer_->write(standing_.encode());
  finish_init();
  next.commit();
  last_round_.reset();
}

void RotatingWriter::finish(const perfdata::Metadata& metadata) {
  if (sorter_) sorter_->release_all();
  finish_file(metadata);
}

void RotatingWriter::finish_file(perfdata::Metadata metadata) {
  if (sorter_) metadata.sample_times = std::exchange(sample_times_, std::nullopt);
  writer_->finish(metadata);
  finished_size_ += writer_->size();
  ++finished_files_;
  if (sorter_) put_aside();
}

void RotatingWriter::put_aside() {
  last_stamp_ = std::max(std::chrono::system_clock::now(), last_stamp_ + kStampStep);
  while (path_exists(with_stamp(name_, last_stamp_))) last_stamp_ += kStampStep;
  const std::string name = with_stamp(name_, last_stamp_);
  if (const CallersRights rights; rename(name_.c_str(), name.c_str()) != 0) {
    fail_errno("cannot rename {} to {}", name_, name);
  }
  diagnostics_.add("finished {}", name);

  const std::optional<uint64_t> most = settings_.switching->max_files;
  if (!most) return;
  kept_.push_back(name);
  if (kept_.size() <= *most) return;
  if (!remove_output(kept_.front()) && errno != ENOENT) {
    diagnostics_.add("cannot delete {}: {}", kept_.front(), errno_text(errno));
  }
  kept_.pop_front();
}

std::string RotatingWriter::destination() const {
  if (!sorter_) return name_;
  const uint64_t deleted = kept_.empty() ? 0 : finished_files_ - kept_.size();
  return fmt::format("{} called {}.TIME{}", count_of(finished_files_, "file"), name_,
                     deleted > 0 ? fmt::format(", {} of them since deleted", deleted) : "");
}

}  // namespace kvmprof::record
