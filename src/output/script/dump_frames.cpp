#include "kvmprof/output/script/dump_frames.h"

#include <algorithm>

#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/dso.h"

#include "script/frame_text.h"

namespace kvmprof::output {
namespace {

// Null outside all of `code`.
std::shared_ptr<resolve::Dso> dumped_dso_at(GuestVirtual address,
                                            std::span<const DumpedCode> code) {
  const auto part = std::ranges::find_if(code, [&](const DumpedCode& each) {
    return each.text.contains(address) || each.init_text.contains(address);
  });
  if (part == code.end()) return nullptr;
  const auto name = std::make_shared<const std::string>("[" + printable(part->owner) + "]");
  return std::make_shared<resolve::Dso>(
      resolve::Dso::Description{resolve::Dso::Kind::Kernel, name, name},
      [part] { return resolve::Dso::Contents{.symbols = part->names}; });
}

}  // namespace

std::string dumped_function_name(GuestVirtual address, std::span<const DumpedCode> code) {
  const auto dso = dumped_dso_at(address, code);
  const auto hit = dso ? dso->symbol_at(address.value) : std::nullopt;
  return hit ? printable(hit->symbol->name()) : fmt::format("{:#x}", address.value);
}

void print_dump_frames(std::span<const uint64_t> addresses, std::span<const DumpedCode> code,
                       TextBuffer& out) {
  const perfdata::Metadata no_recording;
  Workers workers(1);
  Diagnostics diagnostics;
  resolve::SymbolStore store(no_recording, {.demangle = false}, workers, diagnostics);
  FrameText text({Field::Sym, Field::Symoff, Field::Dso}, store);
  for (const uint64_t address : addresses) {
    resolve::Frame frame{.dso_offset = address};
    if (auto dso = dumped_dso_at(GuestVirtual(address), code))
      frame.dso = store.keep(std::move(dso));
    out.put(text.stack_line(store.stacks().frames.intern(frame)));
  }
}

}  // namespace kvmprof::output
