#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/output/script/script_fields.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::output {

// The files of the host's kernel, for --show-kernel-path.
struct KernelPaths {
  std::string image;                                      // printable, as are the modules' paths
  absl::flat_hash_map<std::string, std::string> modules;  // by short name
};

// What `script` prints for a frame under one choice of fields. What is costly is formatted once.
class FrameText {
 public:
  // The last two must outlast it.
  FrameText(Fields fields, resolve::SymbolStore& store, const KernelPaths* kernel_paths = nullptr,
            std::span<const std::string> stop_symbols = {})
      : fields_(fields), store_(store), kernel_paths_(kernel_paths), stop_symbols_(stop_symbols) {}

  // " symbol+0x1f (dso)", to follow an address.
  void put_description(resolve::FrameId frame, TextBuffer& out);
  // A frame's whole lines in a stack: one more for each inlined function.
  std::string_view stack_line(resolve::FrameId frame) { return cached(frame, Part::StackLine); }
  // Those of all its frames, up to the first stop symbol.
  void put_stack(resolve::StackId stack, TextBuffer& out);
  void prefetch_lines(std::span<const resolve::FrameId> frames) const;
  // " ilen: 2 insn: 89 07", to end a sample.
  std::string_view instruction(resolve::FrameId frame) { return cached(frame, Part::Instruction); }

 private:
  enum class Part : uint8_t { Description, StackLine, Instruction };

  struct Slice {
    size_t start = 0;
    uint32_t size = 0;
    bool ready = false;
  };

  // One of the stacks that the last one stood on.
  struct Level {
    resolve::StackId stack;
    size_t size;  // of its text, which is the end of the last one's
  };

  bool is_cached(resolve::FrameId frame, Part part) const {
    const GrowingArray<Slice>& slices = slices_[static_cast<size_t>(part)];
    return index_of(frame) < slices.size() && slices[index_of(frame)].ready;
  }
  std::string_view cached(resolve::FrameId frame, Part part) {
    if (!is_cached(frame, part)) [[unlikely]] {
      add(frame, part);
    }
    const Slice& slice = slices_[static_cast<size_t>(part)][index_of(frame)];
    return {text_.text().data() + slice.start, slice.size};
  }
  void add(resolve::FrameId frame, Part part);
  void load_if_first_in_file(resolve::StackId stack);
  void put_stack_lines(resolve::FrameId frame);
  void put_instruction(resolve::FrameId frame);
  bool needs_names() const {
    return fields_.has(Field::Sym) || fields_.has(Field::Srcline) || !stop_symbols_.empty();
  }
  std::string_view path_of(const resolve::Frame& code) const;
  resolve::Lines lines() const {
    return fields_.has(Field::Srcline) ? resolve::Lines::Read : resolve::Lines::Skip;
  }
  resolve::InlineFrame own_level(resolve::FrameId frame);
  void describe(resolve::FrameId frame, const resolve::InlineFrame& level, bool inlined,
                TextBuffer& out);

  Fields fields_;
  resolve::SymbolStore& store_;
  const KernelPaths* kernel_paths_;
  std::span<const std::string> stop_symbols_;
  absl::flat_hash_set<resolve::FrameId> stops_;
  absl::flat_hash_set<const resolve::Dso*> loaded_;
  TextBuffer text_;
  std::array<GrowingArray<Slice>, 3> slices_;  // by part and frame
  std::vector<Level> levels_;                  // outermost first
  std::string last_stack_;                     // with room in front
  std::vector<Level> added_;  // innermost first, each with the size of its own lines
};

}  // namespace kvmprof::output
