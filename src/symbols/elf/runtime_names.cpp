#include "elf/runtime_names.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>

#include "kvmprof/base/text.h"

namespace kvmprof::symbols {
namespace {

// A module's name is followed by "__", or since OCaml 5.1 by "." or "$". A C function such as
// camlInit has none of them, but for the dot before what a C compiler calls its copies.
bool has_ocaml_module(std::string_view name) {
  if (name.find("__") != std::string_view::npos || name.find('$') != std::string_view::npos) {
    return true;
  }
  take_until(name, '.');
  constexpr auto kCopies = std::to_array<std::string_view>(
      {"", "cold", "constprop", "isra", "llvm", "lto_priv", "part"});
  return std::ranges::find(kCopies, take_until(name, '.')) == kCopies.end();
}

// Removes "Ljava/lang/String;" from the start of `text`.
std::optional<std::string> take_java_class(std::string_view& text) {
  if (!consume_prefix(text, "L") || text.find(';') == std::string_view::npos) return std::nullopt;
  std::string name(take_until(text, ';'));
  if (name.empty() || name.find_first_of("()[") != std::string::npos) return std::nullopt;
  std::ranges::replace(name, '/', '.');
  return name;
}

std::optional<std::string> take_java_type(std::string_view& text) {
  constexpr auto kPrimitives =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"B", "byte"},
                                                                    {"C", "char"},
                                                                    {"D", "double"},
                                                                    {"F", "float"},
                                                                    {"I", "int"},
                                                                    {"J", "long"},
                                                                    {"S", "short"},
                                                                    {"V", "void"},
                                                                    {"Z", "boolean"}});
  std::string brackets;
  while (consume_prefix(text, "[")) brackets += "[]";
  for (const auto& [letter, type] : kPrimitives) {
    if (consume_prefix(text, letter)) return std::string(type) + brackets;
  }
  return take_java_class(text);  // perf shows an array of objects without its brackets
}

}  // namespace

std::optional<std::string> demangle_ocaml(std::string_view name) {
  if (!consume_prefix(name, "caml") || name.empty() ||
      !absl::ascii_isupper(static_cast<unsigned char>(name[0])) || !has_ocaml_module(name)) {
    return std::nullopt;
  }
  std::string shown;
  while (!name.empty()) {
    const auto escaped = name.size() >= 3 && name[0] == '$'
                             ? parse_integer<uint8_t>(name.substr(1, 2), 16)
                             : std::nullopt;
    if (escaped) {
      shown += static_cast<char>(*escaped);
      name.remove_prefix(3);
    } else if (consume_prefix(name, "__")) {
      shown += '.';
    } else {
      shown += name[0];
      name.remove_prefix(1);
    }
  }
  return shown;
}

std::optional<std::string> demangle_java(std::string_view name) {
  const std::optional<std::string> owner = take_java_class(name);
  if (!owner) return std::nullopt;
  const std::string_view method = take_until(name, '(');
  // The maps that agents write have "::" or "." here, and perf leaves those as they are.
  if (method.empty() || method.find_first_of(":.;[/") != std::string_view::npos)
    return std::nullopt;
  std::vector<std::string> parameters;
  while (!consume_prefix(name, ")")) {
    std::optional<std::string> type = take_java_type(name);
    if (!type) return std::nullopt;
    parameters.push_back(std::move(*type));
  }
  // As in perf, "<init>" follows its class without a dot.
  const bool is_word = absl::ascii_isalpha(static_cast<unsigned char>(method[0]));
  return *owner + (is_word ? "." : "") + std::string(method) + "(" + join(parameters, ", ") + ")";
}

}  // namespace kvmprof::symbols
