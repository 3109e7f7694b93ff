#include "kvmprof/output/script/dump_frames.h"

#include <algorithm>

#include "kvmprof/base/text.h"

namespace kvmprof::output {

void print_dump_frames(std::span<const uint64_t> addresses, std::span<const DumpedCode> code,
                       TextBuffer& out) {
  const DumpedCode unknown{.owner = "unknown"};
  for (const uint64_t address : addresses) {
    const auto found = std::ranges::find_if(code, [at = GuestVirtual(address)](const auto& part) {
      return part.text.contains(at) || part.init_text.contains(at);
    });
    const DumpedCode& part = found == code.end() ? unknown : *found;
    const uint64_t offset = address - part.names.shift;
    const symbols::Symbol* const symbol =
        part.names.table ? part.names.table->find(offset) : nullptr;
    out.print("\t{:16x} {} ([{}])\n", address,
              symbol ? fmt::format("{}+{:#x}", printable(symbol->name()), offset - symbol->start())
                     : "[unknown]",
              printable(part.owner));
  }
}

}  // namespace kvmprof::output
