#include "destinations/rotating_writer.h"

#include <cstdio>
#include <ctime>

#include <fmt/chrono.h>

#include "kvmprof/base/os/sudo.h"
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

}  // namespace

RotatingWriter::RotatingWriter(const RecordSettings& settings, OutputFile& first,
                               const perfdata::Metadata& metadata, Diagnostics& diagnostics)
    : settings_(settings),
      diagnostics_(diagnostics),
      name_(first.name()),
      sorter_(metadata.events, std::bind_front(&RotatingWriter::write_sorted, this)),
      preamble_(metadata.events) {
  if (first.is_in_place()) fail("--switch-output needs a regular file, not {}", name_);
  writer_.emplace(first.take_fd(), format(), metadata);
  if (perfdata::reads_counters(metadata.events)) totals_.emplace(metadata.events);
}

void RotatingWriter::finish_init() {
  writer_->finish_init();
  initial_size_ = writer_->size();
}

void RotatingWriter::write_sorted(const perfdata::Record& record, Bytes encoded) {
  if (totals_ && record.type == perfdata::RecordType::Sample) {
    rewritten_.assign(encoded.begin(), encoded.end());
    totals_->rewrite(rewritten_);
    writer_->write(rewritten_);
  } else {
    writer_->write(encoded);
  }
  preamble_.add(record, encoded);
  if (record.type == perfdata::RecordType::FinishedRound) ++rounds_;
  if (record.type == perfdata::RecordType::Sample) extend(sample_times_, record.time);
}

void RotatingWriter::flush(RecordingContents& contents) {
  writer_->flush();
  contents.save_in_background();
}

bool RotatingWriter::switch_is_due() const {
  if (last_round_ && rounds_ >= *last_round_) return true;
  // Were the preamble counted, a file could be full without a single sample.
  const std::optional<uint64_t> limit = settings_.switching->size;
  return limit && sample_times_ && writer_->size() - initial_size_ >= *limit;
}

void RotatingWriter::switch_if_due(RecordingContents& contents) {
  if (!switch_is_due()) return;
  finish_file(contents);
  contents.forget_unused(preamble_);
  if (totals_) totals_->restart();
  OutputFile next(settings_.output);
  writer_.emplace(next.take_fd(), format(), contents.completed_metadata());
  writer_->write(preamble_.encode());
  finish_init();
  next.commit();
  last_round_.reset();
}

void RotatingWriter::finish(RecordingContents& contents) {
  sorter_.release_all();
  finish_file(contents);
}

void RotatingWriter::finish_file(RecordingContents& contents) {
  // A file may be read as soon as it has its name.
  contents.save_all_files();
  perfdata::Metadata metadata = contents.completed_metadata();
  metadata.sample_times = std::exchange(sample_times_, std::nullopt);
  writer_->finish(metadata);
  finished_size_ += writer_->size();
  ++finished_files_;
  put_aside();
}

void RotatingWriter::put_aside() {
  last_stamp_ = std::max(std::chrono::system_clock::now(), last_stamp_ + kStampStep);
  while (path_exists(with_stamp(name_, last_stamp_))) last_stamp_ += kStampStep;
  const std::string name = with_stamp(name_, last_stamp_);
  if (const CallersRights rights; rename(name_.c_str(), name.c_str()) != 0) {
    fail_errno("cannot rename {} to {}", name_, name);
  }
  diagnostics_.status(kFileFinished, name);

  const std::optional<uint64_t> most = settings_.switching->max_files;
  if (!most) return;
  kept_.push_back(name);
  if (kept_.size() <= *most) return;
  if (!remove_output(kept_.front()) && errno != ENOENT) {
    diagnostics_.count(kOldFileNotDeleted, kept_.front(), errno_text(errno));
  }
  kept_.pop_front();
}

std::string RotatingWriter::name() const {
  const uint64_t deleted = kept_.empty() ? 0 : finished_files_ - kept_.size();
  return fmt::format("{} called {}.TIME{}", count_of(finished_files_, "file"), name_,
                     deleted > 0 ? fmt::format(", {} of them since deleted", deleted) : "");
}

}  // namespace kvmprof::record
