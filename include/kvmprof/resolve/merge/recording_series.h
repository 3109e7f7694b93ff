// Several recordings, each read on its own.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/os/workers.h"
#include "kvmprof/resolve/merge/merged_header.h"
#include "kvmprof/resolve/sample_resolver.h"

namespace kvmprof::resolve {

class MergedNotes;

using Progress = std::function<void(unsigned percent)>;

// Any thread may call these. Both ways to open a recording throw Error for one that is unreadable.
class RecordingOpener {
 public:
  virtual ~RecordingOpener() = default;
  virtual size_t count() const = 0;
  virtual std::string name_of(size_t index) const = 0;
  // For its metadata alone.
  virtual std::unique_ptr<perfdata::RecordSource> open_source(size_t index,
                                                              Diagnostics& diagnostics) const = 0;
  // With KernelFiles::offered_to_several, and without a hardware trace.
  virtual SampleResolver open(size_t index, size_t jobs, const Progress& on_progress,
                              Diagnostics& diagnostics) const = 0;
  // What the notes on one recording are to speak of, in terms of its own store.
  virtual std::optional<Focus> focus_in(SymbolStore& /*store*/) const { return std::nullopt; }
};

// Reads recordings on several threads, and lets each add to a common result in its turn. So that
// result is the same for any number of jobs. A recording that fails costs a note, and only itself.
class RecordingSeries {
 public:
  // The work on one recording.
  struct Job {
    std::string name;
    Diagnostics& diagnostics;  // for the notes on this recording
    std::function<SampleResolver()> open;
    // Returns once all earlier recordings are done. The turn lasts until the job ends.
    std::function<void()> await_turn;

    // The reader sets these.
    bool counts = false;     // the result has at least a part of the recording
    bool fails_all = false;  // the Error that is being thrown is not the recording's fault
    ksyms::UnusedGuestFiles unused;
  };

  // Reads all headers. This and run() fail only if no recording can be read.
  RecordingSeries(const RecordingOpener& opener, size_t jobs, Diagnostics& diagnostics);
  ~RecordingSeries();

  const MergedHeader& header() const { return header_; }
  // Calls `read` for each recording whose header could be read, and then tells the notes.
  void run(const std::function<void(Job&)>& read, const Progress& on_progress);
  // After the run: those that served no recording.
  const ksyms::UnusedGuestFiles& unused_guest_files() const { return unused_; }

 private:
  Diagnostic note_failure(const std::string& error, bool counts);
  void add_unused(const ksyms::UnusedGuestFiles& unused);
  [[noreturn]] void fail_for_all() const;

  const RecordingOpener& opener_;
  size_t jobs_;
  Diagnostics& diagnostics_;
  Workers readers_{jobs_};
  // Only the thread whose turn it is changes the rest.
  MergedHeader header_;
  std::vector<size_t> readable_;
  std::unique_ptr<MergedNotes> notes_;
  ksyms::UnusedGuestFiles unused_;
  std::optional<std::string> first_error_;
  bool has_read_any_ = false;
};

}  // namespace kvmprof::resolve
