#include "script/frame_text.h"

#include <algorithm>
#include <ranges>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/analysis/annotate/listing.h"
#include "kvmprof/base/prefetch.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::output {

// Most sampled addresses are rare, so that keeping a mere name's text would cost more than it
// saves.
void FrameText::put_description(resolve::FrameId frame, TextBuffer& out) {
  lines() == resolve::Lines::Read ? out.put(cached(frame, Part::Description))
                                  : describe(frame, own_level(frame), false, out);
}

// The outer frames are mostly those of the last stack, and are copied from its text in one piece.
void FrameText::put_stack(resolve::StackId stack, TextBuffer& out) {
  const size_t start = out.size();
  added_.clear();
  while (true) {
    while (!levels_.empty() && levels_.back().stack > stack) levels_.pop_back();
    if (stack == resolve::StackId::Empty || (!levels_.empty() && levels_.back().stack == stack))
      break;
    const auto [callers, frame] = store_.stacks().tops[stack];
    if (!is_cached(frame, Part::StackLine)) load_if_first_in_file(stack);
    const std::string_view lines = stack_line(frame);
    out.put(lines);
    added_.push_back({stack, lines.size()});
    stack = !stops_.empty() && stops_.contains(frame) ? resolve::StackId::Empty : callers;
  }

  const size_t shared = levels_.empty() ? 0 : levels_.back().size;
  const std::string_view inner = out.text().substr(start);
  if (last_stack_.size() < inner.size() + shared) last_stack_.insert(0, inner.size() + shared, ' ');
  const size_t shared_at = last_stack_.size() - shared;
  inner.copy(last_stack_.data() + shared_at - inner.size(), inner.size());
  out.put(std::string_view(last_stack_).substr(shared_at));
  for (size_t size = shared; const Level& level : added_ | std::views::reverse)
    levels_.push_back({level.stack, size += level.size});
}

// The first stack in a program has several new files, which the workers can read side by side.
void FrameText::load_if_first_in_file(resolve::StackId stack) {
  if (!needs_names() || !stop_symbols_.empty()) return;
  const resolve::Stacks& stacks = store_.stacks();
  const resolve::Dso* const dso = stacks.frames[stacks.tops[stack].frame].dso;
  if (!dso || dso->kind() == resolve::Dso::Kind::Jit || !loaded_.insert(dso).second) return;
  std::vector<resolve::FrameId> frames;
  stacks.for_each_frame(stack, [&](resolve::FrameId frame) { frames.push_back(frame); });
  store_.symbolizer().load_symbols(frames, frames);
}

void FrameText::prefetch_lines(std::span<const resolve::FrameId> frames) const {
  const GrowingArray<Slice>& slices = slices_[static_cast<size_t>(Part::StackLine)];
  for (const resolve::FrameId frame : frames) slices.prefetch(index_of(frame));
  for (const resolve::FrameId frame : frames) {
    if (index_of(frame) < slices.size())
      prefetch_line(text_.text().data() + slices[index_of(frame)].start);
  }
}

void FrameText::add(resolve::FrameId frame, Part part) {
  const size_t start = text_.size();
  if (part == Part::Description) describe(frame, own_level(frame), false, text_);
  if (part == Part::StackLine) put_stack_lines(frame);
  if (part == Part::Instruction) put_instruction(frame);
  slices_[static_cast<size_t>(part)].reach(index_of(frame)) = {
      start, static_cast<uint32_t>(text_.size() - start), true};
}

void FrameText::put_instruction(resolve::FrameId frame) {
  const resolve::Frame& code = store_.stacks().frames[frame];
  const analysis::Listing listing = analysis::list_instruction(code, store_.symbolizer());
  if (!listing.why_none.empty()) {
    store_.diagnostics().count(analysis::kNoInstructions, *code.dso->description().path,
                               listing.why_none);
  }
  const symbols::Instruction found =
      listing.instructions.empty() ? symbols::Instruction() : listing.instructions.front();
  if (fields_.has(Field::Insnlen)) text_.print(" ilen: {}", found.bytes.size());
  if (found.bytes.empty()) return;
  if (fields_.has(Field::Insn)) {
    text_.put(" insn:");
    for (const std::byte byte : found.bytes)
      text_.print(" {:02x}", std::to_integer<unsigned>(byte));
  }
  if (fields_.has(Field::Disasm)) text_.print("\t\t{}", found.text);
}

void FrameText::put_stack_lines(resolve::FrameId frame) {
  for (const resolve::InlineFrame& level : needs_names()
                                               ? store_.symbolizer().levels(frame, lines())
                                               : std::vector<resolve::InlineFrame>(1)) {
    text_.put('\t');
    text_.hex(store_.stacks().frames[frame].dso_offset, 16);
    describe(frame, level, needs_names() && store_.symbolizer().function(level.function).inlined,
             text_);
    text_.put('\n');
    if (!stop_symbols_.empty() &&
        std::ranges::count(stop_symbols_, store_.symbolizer().name(level.function)) > 0) {
      stops_.insert(frame);
      break;
    }
  }
}

std::string_view FrameText::path_of(const resolve::Frame& code) const {
  if (!code.dso) return "[unknown]";
  const resolve::Dso::Description& dso = code.dso->description();
  if (!kernel_paths_ || dso.machine != resolve::MachineId::Host) return *dso.path;
  if (dso.kind == resolve::Dso::Kind::Kernel && !kernel_paths_->image.empty() &&
      code.dso->code_at(code.dso_offset))
    return kernel_paths_->image;
  const auto module = kernel_paths_->modules.find(*dso.short_name);
  const bool is_known =
      dso.kind == resolve::Dso::Kind::Module && module != kernel_paths_->modules.end();
  return is_known ? module->second : *dso.path;
}

resolve::InlineFrame FrameText::own_level(resolve::FrameId frame) {
  return needs_names() ? store_.symbolizer().own_level(frame, lines()) : resolve::InlineFrame();
}

void FrameText::describe(resolve::FrameId frame, const resolve::InlineFrame& level, bool inlined,
                         TextBuffer& out) {
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  const resolve::Frame& code = store_.stacks().frames[frame];
  if (fields_.has(Field::Sym)) {
    const std::string_view name = symbolizer.name(level.function);
    out.put(' ');
    out.put(name.empty() ? "[unknown]" : name);
    if (!name.empty() && fields_.has(Field::Symoff)) {
      out.put("+0x");
      out.hex(symbolizer.site(frame).offset);
    }
  }
  if (fields_.has(Field::Dso) && !inlined) {
    out.put(" (");
    out.put(path_of(code));
    out.put(')');
  }
  if (fields_.has(Field::Srcline) && level.file) {
    out.print("\n  {}:{}", *level.file, level.line);
  } else if (fields_.has(Field::Srcline) && code.dso) {
    out.print("\n  {}[{:x}]", *code.dso->description().short_name, code.dso_offset);
  }
  if (inlined) out.put(" (inlined)");
}

}  // namespace kvmprof::output
