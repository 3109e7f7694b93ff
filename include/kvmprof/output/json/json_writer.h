// The one way to write --json. docs/json.md has the schema: names may be added, and none may
// change.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

// Appends one value as it is told of it, so a table of any size needs no copy in memory. The value
// ends with a newline. Nothing is closed for a body that throws, so half a result never parses.
class JsonWriter {
 public:
  // An object or array has an indented line for each item, or is all on one, with all in it.
  enum class Spread : uint8_t { Lines, OneLine };

  explicit JsonWriter(TextBuffer& out) : out_(out) {}

  // Within an object, each value follows its key.
  JsonWriter& key(std::string_view name);

  void object(const auto& write_members, Spread spread = Spread::Lines) {
    open('{', spread);
    write_members();
    close('}');
  }
  void array(const auto& write_items, Spread spread = Spread::Lines) {
    open('[', spread);
    write_items();
    close(']');
  }
  // An array with an object for each item.
  void objects(const auto& items, const auto& write_members, Spread each = Spread::Lines) {
    array([&] {
      for (const auto& item : items) object([&] { write_members(item); }, each);
    });
  }
  void values(const auto& items, Spread spread = Spread::Lines) {
    const auto write_items = [&] {
      for (const auto& item : items) value(item);
    };
    array(write_items, spread);
  }

  void null() { literal("null"); }
  // Any bytes will do: they are made printable.
  void value(std::string_view text);
  void value(std::same_as<bool> auto truth) { literal(truth ? "true" : "false"); }
  void value(double number);
  template <std::integral Number>
    requires(!std::same_as<Number, bool>)
  void value(Number number) {
    begin_value();
    if constexpr (std::signed_integral<Number>) {
      out_.signed_decimal(number);
    } else {
      out_.decimal(number);
    }
  }
  template <typename T>
  void value(const std::optional<T>& known) {
    known ? value(*known) : null();
  }
  void value_if(bool is_known, const auto& known) { is_known ? value(known) : null(); }
  // Null for an empty name, and for none.
  void name(std::string_view text) { value_if(!text.empty(), text); }
  void name(const std::string* text) { text != nullptr ? value(*text) : null(); }
  // As a string, since many readers round numbers above 2^53.
  void address(std::optional<uint64_t> address);

 private:
  void open(char bracket, Spread spread);
  void close(char bracket);
  void begin_value();
  void break_line();
  void literal(std::string_view text);

  TextBuffer& out_;
  size_t depth_ = 0;
  size_t one_line_from_ = SIZE_MAX;  // the least depth whose items share a line
  bool has_items_ = false;           // of the innermost object or array
  bool follows_key_ = false;
};

}  // namespace kvmprof::output
