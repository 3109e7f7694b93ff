#include "frame_text.h"

#include "kvmprof/resolve/dso.h"

namespace kvmprof {

void FrameText::add(FrameId frame, std::vector<Slice>& slices, bool in_stack) {
  const size_t start = text_.size();
  if (in_stack) {
    text_.put('\t');
    text_.hex(session_.stacks().frames[frame].place, 16);
  }
  describe(frame);
  if (in_stack) text_.put('\n');
  if (index_of(frame) >= slices.size()) slices.resize(session_.stacks().frames.size());
  slices[index_of(frame)] = {start, static_cast<uint32_t>(text_.size() - start), true};
}

void FrameText::describe(FrameId frame) {
  if (fields_.has(Field::Sym)) {
    const Site site = session_.symbolizer().site(frame);
    const std::string_view name = session_.symbolizer().name(site.function);
    text_.put(' ');
    text_.put(name.empty() ? "[unknown]" : name);
    if (!name.empty() && fields_.has(Field::Symoff)) {
      text_.put("+0x");
      text_.hex(site.offset);
    }
  }
  if (fields_.has(Field::Dso)) {
    const Dso* const dso = session_.stacks().frames[frame].dso;
    text_.put(" (");
    text_.put(dso ? std::string_view(*dso->description().path) : "[unknown]");
    text_.put(')');
  }
}

}  // namespace kvmprof
