#include "frame_text.h"

#include "kvmprof/resolve/dso.h"

namespace kvmprof {

void FrameText::add(FrameId frame, std::vector<Slice>& slices, bool in_stack) {
  const size_t start = text_.size();
  for (const Level& level : levels(frame, in_stack)) {
    if (in_stack) {
      text_.put('\t');
      text_.hex(session_.stacks().frames[frame].place, 16);
    }
    describe(frame, level);
    if (in_stack) text_.put('\n');
  }
  if (index_of(frame) >= slices.size()) slices.resize(session_.stacks().frames.size());
  slices[index_of(frame)] = {start, static_cast<uint32_t>(text_.size() - start), true};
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
