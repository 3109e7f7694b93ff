#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/output/script/script_fields.h"
#include "kvmprof/resolve/session.h"

namespace kvmprof {

// What `script` prints for a frame under one choice of fields. What is costly is formatted once.
class FrameText {
 public:
  FrameText(Fields fields, Session& session) : fields_(fields), session_(session) {}

  // " symbol+0x1f (dso)", to follow an address.
  void put_description(FrameId frame, TextBuffer& out);
  // Its whole lines in a stack: one more for each inlined function.
  std::string_view stack_line(FrameId frame) { return cached(frame, Part::StackLine); }
  // " ilen: 2 insn: 89 07", to end a sample.
  std::string_view instruction(FrameId frame) { return cached(frame, Part::Instruction); }

 private:
  enum class Part : uint8_t { Description, StackLine, Instruction };

  struct Slice {
    size_t start = 0;
    uint32_t size = 0;
    bool ready = false;
  };

  std::string_view cached(FrameId frame, Part part) {
    const std::vector<Slice>& slices = slices_[static_cast<size_t>(part)];
    if (index_of(frame) >= slices.size() || !slices[index_of(frame)].ready) [[unlikely]] {
      add(frame, part);
    }
    const Slice& slice = slices[index_of(frame)];
    return {text_.text().data() + slice.start, slice.size};
  }
  void add(FrameId frame, Part part);
  void put_stack_lines(FrameId frame);
  void put_instruction(FrameId frame);
  bool needs_names() const { return fields_.has(Field::Sym) || fields_.has(Field::Srcline); }
  Lines lines() const { return fields_.has(Field::Srcline) ? Lines::Read : Lines::Skip; }
  InlineFrame own_level(FrameId frame);
  void describe(FrameId frame, const InlineFrame& level, TextBuffer& out);

  Fields fields_;
  Session& session_;
  TextBuffer text_;
  std::array<std::vector<Slice>, 3> slices_;  // by part and frame
};

}  // namespace kvmprof
