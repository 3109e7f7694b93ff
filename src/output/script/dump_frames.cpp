#include "kvmprof/output/script/dump_frames.h"

#include <algorithm>

#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/dso.h"

#include "script/frame_text.h"

namespace kvmprof::output {

void print_dump_frames(std::span<const uint64_t> addresses, std::span<const DumpedCode> code,
                       TextBuffer& out) {
  const perfdata::Metadata no_recording;
  Workers workers(1);
  Diagnostics diagnostics;
  resolve::SymbolStore store(no_recording, {.demangle = false}, workers, diagnostics);
  FrameText text({Field::Sym, Field::Symoff, Field::Dso}, store);
  for (const uint64_t address : addresses) {
    const auto part = std::ranges::find_if(code, [at = GuestVirtual(address)](const auto& each) {
      return each.text.contains(at) || each.init_text.contains(at);
    });
    resolve::Frame frame{.dso_offset = address};
    if (part != code.end()) {
      const auto name = std::make_shared<const std::string>("[" + printable(part->owner) + "]");
      frame.dso = store.keep(std::make_shared<resolve::Dso>(
          resolve::Dso::Description{resolve::Dso::Kind::Kernel, name, name},
          [part] { return resolve::Dso::Contents{.symbols = part->names}; }));
    }
    out.put(text.stack_line(store.stacks().frames.intern(frame)));
  }
}

}  // namespace kvmprof::output
