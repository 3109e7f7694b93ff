// One line of /proc/kallsyms or System.map: "ffffffffc02f4000 t v9fs_kill_super\t[9p]".
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kvmprof/base/text_buffer.h"

namespace kvmprof::ksyms {

struct KallsymsLine {
  uint64_t address = 0;
  char type = 0;  // as in nm
  std::string_view name;
  std::string_view module;  // empty for the kernel proper

  bool is_weak() const { return type == 'w' || type == 'W'; }
  bool is_code() const { return type == 't' || type == 'T' || is_weak(); }
};

// Removes lines from `text` up to and including the next that holds a symbol. Other lines, such as
// a login banner, are passed over, and so is a prompt ahead of the symbol on its own line.
std::optional<KallsymsLine> take_kallsyms_line(std::string_view& text);

void append_kallsyms_line(const KallsymsLine& line, TextBuffer& text);

// A kallsyms or a list of modules, however an editor or a shell saved it, as the kernel printed it.
std::string plain_text(std::string text);

}  // namespace kvmprof::ksyms
