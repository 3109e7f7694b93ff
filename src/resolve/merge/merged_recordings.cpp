#include "kvmprof/resolve/merge/merged_recordings.h"

#include <algorithm>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/resolve/resolve_counters.h"

#include "merge/merged_header.h"
#include "merge/merged_notes.h"
#include "merge/sample_relay.h"
#include "merge/turns.h"

namespace kvmprof::resolve {

class MergedRecordings::Implementation {
 public:
  Implementation(const RecordingOpener& opener, MergeSettings settings, Diagnostics& diagnostics)
      : opener_(opener), settings_(std::move(settings)), diagnostics_(diagnostics) {
    turns_.run(readers_, opener.count(), [this](size_t index) { read_header(index); });
    if (readable_.empty()) fail_for_all();
  }

  void run(SampleSink& sink) {
    turns_.run(readers_, readable_.size(), [&](size_t turn) { read_samples(turn, sink); });
    if (!has_read_any_) fail_for_all();
    notes_.tell(diagnostics_);
  }

 private:
  friend MergedRecordings;

  // What came of one recording.
  struct Outcome {
    std::vector<Diagnostic> notes;
    std::optional<std::string> error;
    bool counts = false;  // if only in part
    uint64_t lost_samples = 0;
    ksyms::UnusedGuestFiles unused;
  };

  void read_header(size_t index) {
    Diagnostics unheard;  // the pass that reads the samples tells of any damage
    std::unique_ptr<perfdata::RecordSource> source;
    try {
      source = opener_.open_source(index, unheard);
    } catch (const Error& error) {
      turns_.await(index);
      return take(index, {.error = error.what()});
    }
    turns_.await(index);
    header_.add(source->metadata());
    readable_.push_back(index);
  }

  void read_samples(size_t turn, SampleSink& sink) {
    Outcome outcome;
    Diagnostics diagnostics([&](const Diagnostic& note) {
      note.is_status ? diagnostics_.take(note) : outcome.notes.push_back(note);
    });
    resolve(turn, sink, diagnostics, outcome);
    turns_.await(turn);
    take(readable_[turn], outcome);
    const auto share = static_cast<unsigned>(100 * (turn + 1) / readable_.size());
    if (settings_.on_progress && std::exchange(percent_told_, share) != share)
      settings_.on_progress(share);
  }

  // The recording's store, files and memory last only for this call.
  void resolve(size_t turn, SampleSink& sink, Diagnostics& diagnostics, Outcome& outcome) {
    const size_t jobs = std::max<size_t>(settings_.jobs / readable_.size(), 1);
    std::optional<SampleRelay> relay;
    try {
      SampleResolver resolver = opener_.open(readable_[turn], jobs, diagnostics);
      auto events = header_.events_of(resolver.metadata());
      if (!events) fail("{} was replaced while it was read", opener_.name_of(readable_[turn]));
      relay.emplace(SampleRelay::Route{
          resolver.store(), merged_, sink, std::move(*events), settings_.buffered_samples,
          opener_.focus_in(resolver.store()), [this, turn] { turns_.await(turn); }});
      resolver.run(*relay);
      relay->flush();
      outcome.counts = true;
      outcome.lost_samples = resolver.store().lost_samples();
      outcome.unused = resolver.unused_guest_files();
    } catch (const UsageError&) {
      throw;
    } catch (const Error& error) {
      if (relay && relay->was_interrupted()) throw;
      outcome.error = error.what();
      outcome.counts = relay && relay->has_passed_any();
    }
  }

  void take(size_t index, Outcome outcome) {
    if (outcome.error) {
      if (!first_error_) first_error_ = outcome.error;
      const auto& counter = outcome.counts ? kRecordingBrokeOff : kRecordingLeftOut;
      outcome.notes.push_back({std::string(counter.name), {*outcome.error}});
    }
    notes_.add(opener_.name_of(index), outcome.notes);
    if (!outcome.counts) return;
    merged_.store().add_lost_samples(outcome.lost_samples);
    unused_ = std::exchange(has_read_any_, true) ? ksyms::unused_by_all({unused_, outcome.unused})
                                                 : outcome.unused;
  }

  [[noreturn]] void fail_for_all() const {
    fail("none of the {} recordings can be read: {}", opener_.count(), first_error_.value_or(""));
  }

  const RecordingOpener& opener_;
  MergeSettings settings_;
  Diagnostics& diagnostics_;
  Workers readers_{settings_.jobs};
  Turns turns_;
  // Only the thread whose turn it is changes the rest.
  MergedHeader header_;
  std::vector<size_t> readable_;
  Workers workers_{settings_.jobs};
  MergedStore merged_{header_.metadata(), settings_.naming, settings_.lines, workers_,
                      diagnostics_};
  MergedNotes notes_;
  ksyms::UnusedGuestFiles unused_;
  std::optional<std::string> first_error_;
  std::optional<unsigned> percent_told_;
  bool has_read_any_ = false;
};

MergedRecordings::MergedRecordings(const RecordingOpener& opener, MergeSettings settings,
                                   Diagnostics& diagnostics)
    : implementation_(std::make_unique<Implementation>(opener, std::move(settings), diagnostics)) {}

MergedRecordings::~MergedRecordings() = default;

SymbolStore& MergedRecordings::store() { return implementation_->merged_.store(); }

void MergedRecordings::run(SampleSink& sink) { implementation_->run(sink); }

size_t MergedRecordings::undated() const { return implementation_->header_.undated(); }

const ksyms::UnusedGuestFiles& MergedRecordings::unused_guest_files() const {
  return implementation_->unused_;
}

}  // namespace kvmprof::resolve
