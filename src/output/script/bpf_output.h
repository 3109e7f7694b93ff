#pragma once

#include <algorithm>

#include "kvmprof/base/text_buffer.h"

#include "dump/record_text.h"

namespace kvmprof::output {

// The field "bpf-output": what a BPF program wrote, and once more if that is one line of text.
inline void print_bpf_output(Bytes data, TextBuffer& out) {
  constexpr size_t kBytesPerLine = 8;
  out.put('\n');
  for (size_t at = 0; at < data.size(); at += kBytesPerLine) {
    out.print("{:>17} {:04x}:", at == 0 ? "BPF output:" : "", at);
    print_hex_row(data.subspan(at), kBytesPerLine, out);
  }
  const std::string_view all = as_text(data);
  const std::string_view text = all.substr(0, all.find('\0'));
  if (text.size() < all.size() &&
      all.find_first_not_of('\0', text.size()) == std::string_view::npos &&
      std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; })) {
    out.print("{:>17} \"{}\"\n", "BPF string:", text);
  }
}

}  // namespace kvmprof::output
