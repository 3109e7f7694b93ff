#pragma once

#include <string>

namespace kvmprof::ksyms {

// A listing as editors, shells and other systems save it, made plain: UTF-16 is narrowed, a byte
// order mark is dropped, and lines that end in a lone CR end in LF. CRLF stays.
std::string plain_text(std::string text);

}  // namespace kvmprof::ksyms
