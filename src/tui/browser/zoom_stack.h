#pragma once

#include <optional>
#include <string>
#include <vector>

#include "browser/outline.h"

namespace kvmprof::tui {

// What the browser has zoomed into, in that order. The values are kept in `zoom`.
class ZoomStack {
 public:
  enum class Kind : uint8_t { Vm, Thread, Dso };

  explicit ZoomStack(analysis::Zoom& zoom) : zoom_(zoom) {}

  // A menu entry, such as "Zoom out of libc.so.6 DSO". Nothing when the subject's keys do not tell
  // its VM, thread or DSO.
  std::optional<std::string> describe_toggle(Kind kind, const Subject& subject) const;
  // Zooms out if it is zoomed in, and else into the subject's. False when it can do neither.
  bool toggle(Kind kind, const Subject& subject);
  void zoom_into_dso(const std::string& dso);
  // Undoes the last zoom, if there is one.
  bool pop();

  // The zooms for the status line, such as ", thread: make(12), DSO: libc.so.6".
  std::string describe() const;

 private:
  struct Step {
    Kind kind;
    std::string name;
  };

  const Step* find(Kind kind) const;
  void remove(Kind kind);

  analysis::Zoom& zoom_;
  std::vector<Step> steps_;
};

}  // namespace kvmprof::tui
