#include "export/json.h"

#include "kvmprof/base/text.h"

namespace kvmprof::output {

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') quoted += '\\';
    c == '<' ? quoted += "\\u003c" : quoted += c;
  }
  return quoted + '"';
}

}  // namespace kvmprof::output
