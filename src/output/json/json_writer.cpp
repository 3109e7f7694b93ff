#include "kvmprof/output/json/json_writer.h"

#include <cmath>
#include <utility>

#include "kvmprof/base/text.h"

namespace kvmprof::output {

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  out_.put(": ");
  follows_key_ = true;
  return *this;
}

// Printable text is UTF-8 without control characters, which leaves only these two to escape.
void JsonWriter::value(std::string_view text) {
  begin_value();
  out_.put('"');
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') out_.put('\\');
    out_.put(c);
  }
  out_.put('"');
}

void JsonWriter::value(double number) {
  if (!std::isfinite(number)) return null();
  begin_value();
  out_.print("{}", number);
}

void JsonWriter::address(std::optional<uint64_t> address) {
  address ? value(fmt::format("{:#x}", *address)) : null();
}

void JsonWriter::literal(std::string_view text) {
  begin_value();
  out_.put(text);
}

void JsonWriter::open(char bracket, Spread spread) {
  begin_value();
  out_.put(bracket);
  ++depth_;
  if (spread == Spread::OneLine && depth_ < one_line_from_) one_line_from_ = depth_;
  has_items_ = false;
}

void JsonWriter::close(char bracket) {
  const bool has_lines = has_items_ && depth_ < one_line_from_;
  if (depth_ == one_line_from_) one_line_from_ = SIZE_MAX;
  --depth_;
  if (has_lines) break_line();
  out_.put(bracket);
  has_items_ = true;
  if (depth_ == 0) out_.put('\n');
}

void JsonWriter::begin_value() {
  if (std::exchange(follows_key_, false) || depth_ == 0) return;
  const bool has_lines = depth_ < one_line_from_;
  if (std::exchange(has_items_, true)) out_.put(has_lines ? "," : ", ");
  if (has_lines) break_line();
}

void JsonWriter::break_line() {
  out_.put('\n');
  out_.repeat(' ', 2 * depth_);
}

}  // namespace kvmprof::output
