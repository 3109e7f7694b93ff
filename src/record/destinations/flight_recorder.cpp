#include "destinations/flight_recorder.h"

#include "kvmprof/base/error.h"
#include "kvmprof/record/record_counters.h"

namespace kvmprof::record {
namespace {

// Beside the window's samples. More of other records push the oldest samples out.
constexpr uint64_t kMostOtherBytes = uint64_t{64} << 20;

}  // namespace

FlightRecorder::FlightRecorder(const RecordSettings& settings, OutputFile& first,
                               const perfdata::Metadata& metadata, Overwriting overwriting,
                               Diagnostics& diagnostics)
    : overwriting_(std::move(overwriting)),
      keeps_some_event_(std::ranges::count(overwriting_.events, false) > 0),
      is_series_(settings.switching.has_value()),
      format_{first.name(), first.is_stream(), settings.compression_level},
      diagnostics_(diagnostics),
      series_(make_series(settings, first, diagnostics)),
      has_preamble_(keeps_some_event_),
      edge_(metadata.events),
      rounds_(metadata.events, std::bind_front(&FlightRecorder::take_in, this),
              [this] { end_round(); }) {
  if (settings.switching && settings.switching->size)
    fail_usage("--switch-output SIZE cannot go with overwriting, which writes only at a switch");
  if (perfdata::reads_counters(metadata.events) && keeps_some_event_)
    fail_usage("with the modifier S, overwrite all events or none");
  writer_.emplace(first.take_fd(), format_, metadata);
}

void FlightRecorder::finish_init() {
  while (!window_.empty()) drop_oldest();
  if (has_preamble_) writer_->finish_init();
}

void FlightRecorder::take_in(const perfdata::Record& record, Bytes encoded) {
  if (record.type == perfdata::RecordType::FinishedRound)
    return window_.push(record, encoded, false);
  newest_in_window_ = std::max(newest_in_window_, record.time);
  window_.push(record, encoded, is_overwritable(record));
  while (!window_.empty() && must_drop_oldest()) drop_oldest();
}

void FlightRecorder::end_round() {
  if (std::exchange(is_asked_, false)) ask_for_switch_at(rounds_.newest_time());
}

bool FlightRecorder::is_overwritable(const perfdata::Record& record) const {
  using enum perfdata::RecordType;
  if (record.type == Sample) return overwriting_.events[record.event];
  // Switches travel with the first event, which alone has running guests' tasks.
  if (!overwriting_.events.front()) return false;
  if (record.type == Switch || record.type == SwitchCpuWide) return true;
  // What describes a guest has no time, or is rare.
  if (record.type != Extension || record.time == 0) return false;
  const auto extension = perfdata::decode_extension(record, std::endian::native);
  const auto* const task = extension ? std::get_if<perfdata::GuestTask>(&*extension) : nullptr;
  return task != nullptr && (task->state == 0 || !keeps_some_event_);
}

bool FlightRecorder::must_drop_oldest() const {
  const RecordWindow::Entry& oldest = window_.oldest();
  // What follows a cut must not push out what led up to it.
  if (!cuts_.empty() && newest_in_window_ > cuts_.front()) return false;
  // A guest's task and its sample have one time, and go together.
  if (oldest.is_overwritable && oldest.time == last_dropped_) return true;
  return window_.overwritable_bytes() > overwriting_.bytes ||
         window_.other_bytes() > kMostOtherBytes || (keeps_some_event_ && !oldest.is_overwritable);
}

void FlightRecorder::drop_oldest() {
  const RecordWindow::Entry oldest = window_.oldest();
  if (keeps_some_event_ && !oldest.is_overwritable)
    return window_.pop([this](const auto& record, Bytes bytes) { write_record(record, bytes); });
  if (oldest.is_overwritable) last_dropped_ = oldest.time;
  window_.pop([this](const perfdata::Record& record, Bytes encoded) {
    edge_.pass(record, encoded);
    if (record.type == perfdata::RecordType::Sample)
      ++(perfdata::is_guest(record.mode()) ? overwritten_.guest : overwritten_.host);
  });
}

void FlightRecorder::write_record(const perfdata::Record& record, Bytes encoded) {
  edge_.preamble().add(record, encoded);
  writer_->write(edge_.in_file(record, encoded));
  if (record.type == perfdata::RecordType::Sample) extend(sample_times_, record.time);
}

void FlightRecorder::write_preamble() {
  if (!std::exchange(has_preamble_, true)) edge_.begin_file(*writer_);
}

void FlightRecorder::write_until(uint64_t time) {
  write_preamble();
  while (!window_.empty() && window_.oldest().time <= time)
    window_.pop([this](const auto& record, Bytes bytes) { write_record(record, bytes); });
}

void FlightRecorder::flush(RecordingContents& contents) {
  leave_if_overwritten(contents);
  if (format_.pipe_format) contents.save_unreachable_files();
  writer_->flush();
  contents.save_in_background();
}

// A burst of requests makes two files, and so leaves the earlier ones of --switch-max-files alone.
void FlightRecorder::ask_for_switch_at(uint64_t time) {
  if (!is_series_) return;
  cuts_.push_back(time);
  std::ranges::sort(cuts_);
  if (cuts_.size() > 2) cuts_.erase(cuts_.begin() + 1);
}

void FlightRecorder::switch_if_due(RecordingContents& contents) {
  while (!cuts_.empty() && cuts_.front() <= rounds_.settled_time()) {
    // First, since records come in meanwhile. A file may be read as soon as it has its name.
    contents.save_all_files();
    switch_at(cuts_.front(), contents);
  }
}

void FlightRecorder::switch_at(uint64_t time, RecordingContents& contents) {
  std::erase(cuts_, time);
  leave_if_overwritten(contents);
  UniqueFd next = series_->prepare_next();
  if (!next) return diagnostics_.count(kSwitchPutOff, series_->path(), errno_text(errno));
  write_until(time);
  finish_file(contents);
  edge_.preamble().prepare_switch(false, thread_is_gone);
  contents.forget_unused(edge_.preamble());
  begin_file(std::move(next), contents);
}

void FlightRecorder::begin_file(UniqueFd fd, RecordingContents& contents) {
  writer_.emplace(std::move(fd), format_, contents.completed_metadata());
  has_preamble_ = false;
  if (keeps_some_event_) write_preamble();
  series_->begin_next();
}

void FlightRecorder::leave_if_overwritten(RecordingContents& contents) {
  if (!series_ || !series_->was_overwritten()) return;
  series_->disown();
  UniqueFd next = series_->prepare_next();
  if (!next) fail_errno("cannot begin a new {}", series_->path());
  sample_times_.reset();
  begin_file(std::move(next), contents);
}

void FlightRecorder::finish(RecordingContents& contents) {
  if (std::exchange(is_asked_, false)) ask_for_switch_at(rounds_.newest_time());
  rounds_.release_all();
  contents.save_all_files();
  while (!cuts_.empty()) switch_at(cuts_.front(), contents);
  leave_if_overwritten(contents);
  write_until(UINT64_MAX);
  finish_file(contents);
  writer_.reset();
}

// The window's samples exist nowhere else.
void FlightRecorder::abandon(RecordingContents& contents) {
  contents.save_all_files();
  if (!writer_) return;
  try {
    rounds_.release_all();
    write_until(UINT64_MAX);
    writer_->flush();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure is the one to tell
  }
}

void FlightRecorder::finish_file(RecordingContents& contents) {
  perfdata::Metadata metadata = contents.completed_metadata();
  metadata.sample_times = std::exchange(sample_times_, std::nullopt);
  writer_->finish(metadata);
  finished_size_ += writer_->size();
  if (series_) series_->put_aside();
}

std::string FlightRecorder::name() const {
  if (!series_) return format_.name;
  return is_series_ ? series_->description() : series_->last_name();
}

}  // namespace kvmprof::record
