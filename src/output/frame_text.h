#pragma once

#include <cstdint>
#include <vector>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/output/script_fields.h"
#include "kvmprof/resolve/session.h"

namespace kvmprof {

// What `script` prints for a frame under one choice of fields. Each is formatted once.
class FrameText {
 public:
  FrameText(Fields fields, Session& session) : fields_(fields), session_(session) {}

  // " symbol+0x1f (dso)", to follow an address.
  std::string_view description(FrameId frame) { return cached(frame, descriptions_, false); }
  // Its whole lines in a stack: one more for each inlined function.
  std::string_view stack_line(FrameId frame) { return cached(frame, stack_lines_, true); }

 private:
  struct Slice {
    size_t start = 0;
    uint32_t size = 0;
    bool ready = false;
  };

  std::string_view cached(FrameId frame, std::vector<Slice>& slices, bool in_stack) {
    if (index_of(frame) >= slices.size() || !slices[index_of(frame)].ready) [[unlikely]] {
      add(frame, slices, in_stack);
    }
    const Slice& slice = slices[index_of(frame)];
    return {text_.text().data() + slice.start, slice.size};
  }
  void add(FrameId frame, std::vector<Slice>& slices, bool in_stack);
  std::vector<Level> levels(FrameId frame, bool in_stack);
  void describe(FrameId frame, const Level& level);

  Fields fields_;
  Session& session_;
  TextBuffer text_;
  std::vector<Slice> descriptions_;  // by frame
  std::vector<Slice> stack_lines_;
};

}  // namespace kvmprof
