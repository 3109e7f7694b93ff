#include "kvmprof/resolve/merge/recording_series.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/resolve/resolve_counters.h"

#include "merge/merged_notes.h"
#include "merge/turns.h"

namespace kvmprof::resolve {
namespace {

// Gives what was wrong with the recording, if anything.
std::optional<std::string> failure_of(const std::function<void(RecordingSeries::Job&)>& read,
                                      RecordingSeries::Job& job) {
  try {
    read(job);
    return std::nullopt;
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    if (job.fails_all) throw;
    return error.what();
  }
}

// The mean progress of recordings that several threads read. It never falls, though one may be read
// twice, and reaches 100 only with the end of the last.
class JointProgress {
 public:
  JointProgress(size_t count, const Progress& tell) : tell_(tell), percents_(count) {}

  Progress of(size_t index) {
    if (!tell_) return nullptr;
    return [this, index](unsigned percent) { raise(index, std::min(percent, 99U)); };
  }
  void finish(size_t index) { raise(index, 100); }

 private:
  void raise(size_t index, unsigned percent) {
    const std::scoped_lock lock(mutex_);
    if (!tell_ || percent <= percents_[index]) return;
    sum_ += percent - std::exchange(percents_[index], percent);
    const auto mean = static_cast<unsigned>(sum_ / percents_.size());
    if (std::exchange(told_, mean) != mean) tell_(mean);
  }

  const Progress& tell_;
  std::mutex mutex_;
  std::vector<unsigned> percents_;
  size_t sum_ = 0;
  std::optional<unsigned> told_;
};

}  // namespace

RecordingSeries::RecordingSeries(const RecordingOpener& opener, size_t jobs,
                                 Diagnostics& diagnostics)
    : opener_(opener),
      jobs_(jobs),
      diagnostics_(diagnostics),
      notes_(std::make_unique<MergedNotes>()) {
  Turns turns;
  turns.run(readers_, opener.count(), [&](size_t index) {
    Diagnostics unheard;  // the pass that reads the samples tells of any damage
    std::unique_ptr<perfdata::RecordSource> source;
    try {
      source = opener_.open_source(index, unheard);
    } catch (const Error& error) {
      turns.await(index);
      return notes_->add(opener_.name_of(index), {note_failure(error.what(), false)});
    }
    turns.await(index);
    header_.add(source->metadata());
    readable_.push_back(index);
  });
  if (readable_.empty()) fail_for_all();
}

RecordingSeries::~RecordingSeries() = default;

void RecordingSeries::run(const std::function<void(Job&)>& read, const Progress& on_progress) {
  const size_t jobs_of_each = std::max<size_t>(jobs_ / readable_.size(), 1);
  JointProgress progress(readable_.size(), on_progress);
  Turns turns;
  turns.run(readers_, readable_.size(), [&](size_t turn) {
    std::vector<Diagnostic> notes;
    Diagnostics diagnostics([&](const Diagnostic& note) {
      note.is_status ? diagnostics_.take(note) : notes.push_back(note);
    });
    Job job{.name = opener_.name_of(readable_[turn]),
            .diagnostics = diagnostics,
            .open =
                [&] {
                  return opener_.open(readable_[turn], jobs_of_each, progress.of(turn),
                                      diagnostics);
                },
            .await_turn = [&] { turns.await(turn); }};
    const std::optional<std::string> failure = failure_of(read, job);
    turns.await(turn);
    if (failure) notes.push_back(note_failure(*failure, job.counts));
    notes_->add(opener_.name_of(readable_[turn]), notes);
    if (job.counts) add_unused(job.unused);
    progress.finish(turn);
  });
  if (!has_read_any_) fail_for_all();
  notes_->tell(diagnostics_);
}

Diagnostic RecordingSeries::note_failure(const std::string& error, bool counts) {
  if (!first_error_) first_error_ = error;
  return {std::string((counts ? kRecordingBrokeOff : kRecordingLeftOut).name), {error}};
}

void RecordingSeries::add_unused(const ksyms::UnusedGuestFiles& unused) {
  unused_ = std::exchange(has_read_any_, true) ? ksyms::unused_by_all({unused_, unused}) : unused;
}

void RecordingSeries::fail_for_all() const {
  fail("none of the {} recordings can be read: {}", opener_.count(), first_error_.value_or(""));
}

}  // namespace kvmprof::resolve
