#include "destinations/rotating_writer.h"

#include "kvmprof/record/record_counters.h"

namespace kvmprof::record {
namespace {

// With more than this in memory, a switch waits for the cache and not beside it.
constexpr size_t kMostBytesAfterCut = size_t{64} << 20;

}  // namespace

RotatingWriter::RotatingWriter(const RecordSettings& settings, OutputFile& first,
                               const perfdata::Metadata& metadata, Diagnostics& diagnostics)
    : compression_level_(settings.compression_level),
      size_limit_(settings.switching->size),
      diagnostics_(diagnostics),
      series_(make_series(settings, first, diagnostics)),
      preamble_(metadata.events),
      sorter_(metadata.events, std::bind_front(&RotationPreamble::add, &preamble_)) {
  writer_.emplace(first.take_fd(), format(), metadata);
  if (perfdata::reads_counters(metadata.events))
    totals_ = std::make_unique<perfdata::RunningTotals>(metadata.events);
}

void RotatingWriter::finish_init() {
  writer_->finish_init();
  initial_size_ = writer_->size();
}

void RotatingWriter::write(Bytes records) {
  ByteReader reader(records);
  for (size_t start = 0; const auto record = perfdata::take_record(reader);
       start = reader.position()) {
    write_record(sorter_.locate(*record), records.subspan(start, reader.position() - start));
  }
}

void RotatingWriter::write_record(const perfdata::Record& record, Bytes encoded) {
  if (!cut_) {
    writer_->write(with_counts(totals_.get(), record, encoded));
    note_in_file(record, encoded);
  } else {
    ByteWriter(cut_->unflushed).bytes(with_counts(cut_->totals.get(), record, encoded));
    if (cut_->is_complete || record.time > cut_->time) {
      ByteWriter(cut_->after).bytes(encoded);
    } else {
      ByteWriter(cut_->before).bytes(with_counts(totals_.get(), record, encoded));
      note_in_file(record, encoded);
    }
  }
  if (record.type == perfdata::RecordType::FinishedRound) end_round();
}

// The result lasts until the next call.
Bytes RotatingWriter::with_counts(perfdata::RunningTotals* totals, const perfdata::Record& record,
                                  Bytes encoded) {
  if (totals == nullptr || record.type != perfdata::RecordType::Sample) return encoded;
  rewritten_.assign(encoded.begin(), encoded.end());
  totals->rewrite(rewritten_);
  return rewritten_;
}

void RotatingWriter::note_in_file(const perfdata::Record& record, Bytes encoded) {
  sorter_.push(encoded);
  newest_ = std::max(newest_, record.time);
  if (record.type == perfdata::RecordType::Sample) extend(sample_times_, record.time);
}

// No record is older than the newest before the end of the previous round.
void RotatingWriter::end_round() {
  if (cut_) {
    cut_->is_complete = true;
    return;
  }
  const Clock::time_point now = Clock::now();
  if (std::exchange(newest_of_last_round_, newest_) != newest_) last_news_ = now;
  if (is_replaying_) return;
  // Were the preamble counted, a file could be full without a single sample.
  const bool is_full =
      size_limit_ && sample_times_ && writer_->size() - initial_size_ >= *size_limit_;
  if (!std::exchange(is_asked_, false) && !is_full) return;
  const std::chrono::nanoseconds afterlife(RotationPreamble::kAfterlifeNs);
  cut_ = Cut{.time = newest_, .follows_a_lull = now - last_news_ > afterlife};
  if (totals_) cut_->totals = std::make_unique<perfdata::RunningTotals>(*totals_);
}

void RotatingWriter::flush(RecordingContents& contents) {
  leave_if_overwritten(contents);
  cut_ ? writer_->write_for_now(std::exchange(cut_->unflushed, {})) : writer_->flush();
  contents.save_in_background();
}

void RotatingWriter::switch_if_due(RecordingContents& contents) {
  leave_if_overwritten(contents);
  if (!cut_ || !cut_->is_complete) return;
  // A file may be read as soon as it has its name.
  if (contents.save_large_files_in_background() && cut_->after.size() < kMostBytesAfterCut) return;
  writer_->write_for_now(std::exchange(cut_->unflushed, {}));
  contents.save_all_files();

  UniqueFd next = series_->prepare_next();
  if (!next) {
    diagnostics_.count(kSwitchPutOff, series_->path(), errno_text(errno));
    call_off_cut();
    initial_size_ = writer_->size();
    return;
  }
  const Cut cut = *std::exchange(cut_, std::nullopt);
  writer_->write(cut.before);
  finish_file(contents);
  sorter_.release_all();
  preamble_.prepare_switch(cut.follows_a_lull, thread_is_gone);
  contents.forget_unused(preamble_);
  begin_file(std::move(next), contents);
  replay(cut.after);
  flush(contents);
}

// Puts all that waits into the file in progress.
void RotatingWriter::call_off_cut() {
  const std::optional<Cut> cut = std::exchange(cut_, std::nullopt);
  if (!cut) return;
  writer_->write(cut->before);
  replay(cut->after);
}

// No cut is made at these rounds: a request that came meanwhile is for a later time.
void RotatingWriter::replay(Bytes records) {
  is_replaying_ = true;
  write(records);
  is_replaying_ = false;
}

void RotatingWriter::leave_if_overwritten(RecordingContents& contents) {
  if (!series_->was_overwritten()) return;
  series_->disown();
  UniqueFd next = series_->prepare_next();
  if (!next) fail_errno("cannot begin a new {}", series_->path());
  sorter_.release_all();
  sample_times_.reset();
  begin_file(std::move(next), contents);
}

void RotatingWriter::begin_file(UniqueFd fd, RecordingContents& contents) {
  if (totals_) totals_->restart();
  writer_.emplace(std::move(fd), format(), contents.completed_metadata());
  preamble_.write_to([this](Bytes records) { writer_->write(records); });
  finish_init();
  series_->begin_next();
}

void RotatingWriter::finish(RecordingContents& contents) {
  leave_if_overwritten(contents);
  call_off_cut();
  writer_->flush();
  contents.save_all_files();
  finish_file(contents);
  writer_.reset();
}

void RotatingWriter::finish_file(RecordingContents& contents) {
  perfdata::Metadata metadata = contents.completed_metadata();
  metadata.sample_times = std::exchange(sample_times_, std::nullopt);
  writer_->finish(metadata);
  finished_size_ += writer_->size();
  series_->put_aside();
}

}  // namespace kvmprof::record
