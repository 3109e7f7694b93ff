#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::resolve {

// Keeps back the notes on one file or VM until it is known to matter. A file is read to unwind a
// sample, and a guest's kernel is sought to place one, before any filter has seen that sample.
class NoteGate {
 public:
  explicit NoteGate(Diagnostics& beyond) : beyond_(beyond) {}

  Diagnostics& diagnostics() { return before_; }
  bool is_open() const { return is_open_; }

  void open() {
    if (is_open_) return;
    const std::scoped_lock lock(mutex_);
    for (const Diagnostic& note : held_) beyond_.take(note);
    held_.clear();
    is_open_ = true;
  }

 private:
  Diagnostics& beyond_;
  std::mutex mutex_;
  std::atomic<bool> is_open_ = false;
  std::vector<Diagnostic> held_;
  Diagnostics before_{[this](const Diagnostic& note) {
    const std::scoped_lock lock(mutex_);
    is_open_ ? beyond_.take(note) : held_.push_back(note);
  }};
};

}  // namespace kvmprof::resolve
