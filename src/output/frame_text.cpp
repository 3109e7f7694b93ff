#include "frame_text.h"

#include "kvmprof/analysis/listing.h"
#include "kvmprof/resolve/dso.h"

namespace kvmprof {

void FrameText::add(FrameId frame, Part part) {
  const size_t start = text_.size();
  part == Part::Instruction ? put_instruction(frame) : put_levels(frame, part == Part::StackLine);
  std::vector<Slice>& slices = slices_[static_cast<size_t>(part)];
  if (index_of(frame) >= slices.size()) slices.resize(session_.stacks().frames.size());
  slices[index_of(frame)] = {start, static_cast<uint32_t>(text_.size() - start), true};
}

void FrameText::put_instruction(FrameId frame) {
  const Frame& place = session_.stacks().frames[frame];
  const Listing listing = list_instruction(place, session_.symbolizer());
  if (!listing.why_none.empty()) {
    session_.notes().add("no instructions for samples in {}: {}", *place.dso->description().path,
                         listing.why_none);
  }
  const Instruction found =
      listing.instructions.empty() ? Instruction() : listing.instructions.front();
  if (fields_.has(Field::Insnlen)) text_.print(" ilen: {}", found.bytes.size());
  if (found.bytes.empty()) return;
  if (fields_.has(Field::Insn)) {
    text_.put(" insn:");
    for (const std::byte byte : found.bytes)
      text_.print(" {:02x}", std::to_integer<unsigned>(byte));
  }
  if (fields_.has(Field::Disasm)) text_.print("\t\t{}", found.text);
}

void FrameText::put_levels(FrameId frame, bool in_stack) {
  for (const Level& level : levels(frame, in_stack)) {
    if (in_stack) {
      text_.put('\t');
      text_.hex(session_.stacks().frames[frame].place, 16);
    }
    describe(frame, level);
    if (in_stack) text_.put('\n');
  }
}

std::vector<Level> FrameText::levels(FrameId frame, bool in_stack) {
  const Lines lines = fields_.has(Field::Srcline) ? Lines::Read : Lines::Skip;
  if (!fields_.has(Field::Sym) && lines == Lines::Skip) return {Level()};
  if (!in_stack) return {session_.symbolizer().own_level(frame, lines)};
  return session_.symbolizer().levels(frame, lines);
}

void FrameText::describe(FrameId frame, const Level& level) {
  Symbolizer& symbolizer = session_.symbolizer();
  const Frame& place = session_.stacks().frames[frame];
  const bool named = fields_.has(Field::Sym) || fields_.has(Field::Srcline);
  const bool inlined = named && symbolizer.function(level.function).inlined;
  if (fields_.has(Field::Sym)) {
    const std::string_view name = symbolizer.name(level.function);
    text_.put(' ');
    text_.put(name.empty() ? "[unknown]" : name);
    if (!name.empty() && fields_.has(Field::Symoff)) {
      text_.put("+0x");
      text_.hex(symbolizer.site(frame).offset);
    }
  }
  if (fields_.has(Field::Dso) && !inlined) {
    text_.put(" (");
    text_.put(place.dso ? std::string_view(*place.dso->description().path) : "[unknown]");
    text_.put(')');
  }
  if (fields_.has(Field::Srcline) && level.file) {
    text_.print("\n  {}:{}", *level.file, level.line);
  } else if (fields_.has(Field::Srcline) && place.dso) {
    text_.print("\n  {}[{:x}]", *place.dso->description().short_name, place.place);
  }
  if (inlined) text_.put(" (inlined)");
}

}  // namespace kvmprof
