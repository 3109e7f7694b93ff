#include "kvmprof/resolve/merge/merged_recordings.h"

#include <utility>

#include "kvmprof/base/error.h"

#include "merge/sample_relay.h"

namespace kvmprof::resolve {

class MergedRecordings::Implementation {
 public:
  Implementation(const RecordingOpener& opener, MergeSettings settings, Diagnostics& diagnostics)
      : opener_(opener),
        settings_(std::move(settings)),
        series_(opener, settings_.jobs, diagnostics),
        merged_(series_.header().metadata(), settings_.naming, settings_.lines, workers_,
                diagnostics) {}

  void run(SampleSink& sink) {
    series_.run([&](RecordingSeries::Job& job) { pass_on(job, sink); }, settings_.on_progress);
  }

 private:
  friend MergedRecordings;

  // The recording's store, files and memory last only for this call.
  void pass_on(RecordingSeries::Job& job, SampleSink& sink) {
    SampleResolver resolver = job.open();
    auto events = series_.header().events_of(resolver.metadata());
    if (!events) fail("{} was replaced while it was read", job.name);
    SampleRelay relay({resolver.store(), merged_, sink, std::move(*events),
                       settings_.buffered_samples, opener_.focus_in(resolver.store()),
                       job.await_turn});
    try {
      resolver.run(relay);
      relay.flush();
    } catch (const Error&) {
      job.fails_all = relay.was_interrupted();
      job.counts = relay.has_passed_any();
      throw;
    }
    job.counts = true;
    job.unused = resolver.unused_guest_files();
    job.await_turn();
    merged_.store().add_lost_samples(resolver.store().lost_samples());
  }

  const RecordingOpener& opener_;
  MergeSettings settings_;
  RecordingSeries series_;
  Workers workers_{settings_.jobs};
  MergedStore merged_;  // changed only by the thread whose turn it is
};

MergedRecordings::MergedRecordings(const RecordingOpener& opener, MergeSettings settings,
                                   Diagnostics& diagnostics)
    : implementation_(std::make_unique<Implementation>(opener, std::move(settings), diagnostics)) {}

MergedRecordings::~MergedRecordings() = default;

SymbolStore& MergedRecordings::store() { return implementation_->merged_.store(); }

void MergedRecordings::run(SampleSink& sink) { implementation_->run(sink); }

size_t MergedRecordings::undated() const { return implementation_->series_.header().undated(); }

const ksyms::UnusedGuestFiles& MergedRecordings::unused_guest_files() const {
  return implementation_->series_.unused_guest_files();
}

}  // namespace kvmprof::resolve
