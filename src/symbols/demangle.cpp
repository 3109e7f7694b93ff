#include "kvmprof/symbols/demangle.h"

#include <optional>
#include <stdexcept>

// Without this, libiberty declares a basename() that clashes with the C library's.
#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

#include "kvmprof/base/text.h"

namespace kvmprof {
namespace {

// Throwing is the only way to stop a demangler, and it keeps its state on the stack.
void append_piece(const char* piece, size_t size, void* opaque) {
  auto& text = *static_cast<std::string*>(opaque);
  if (text.size() + size > kMaxDemangledSize) throw std::length_error("demangled name");
  text.append(piece, size);
}

using Demangler = int (*)(const char*, int, demangle_callbackref, void*);

std::optional<std::string> run(Demangler demangler, const std::string& name) {
  std::string text;
  try {
    if (demangler(name.c_str(), DMGL_NO_OPTS, append_piece, &text) == 0) return std::nullopt;
  } catch (const std::length_error&) {
    return std::nullopt;
  }
  return text;
}

// In Rust's v0 scheme "FG" or "DG", a number in base 62 and "_" declare that many lifetimes.
// libiberty counts through them even where it prints nothing, so a large number would stall it.
// A rare identifier looks the same, and then merely stays mangled.
bool may_bind_countless_lifetimes(std::string_view name) {
  constexpr size_t kMaxDigits = 2;
  if (!name.starts_with("_R")) return false;
  for (size_t at = name.find('G'); at != std::string_view::npos; at = name.find('G', at + 1)) {
    if (name[at - 1] != 'F' && name[at - 1] != 'D') continue;
    const size_t end = name.find('_', at);
    if (end != std::string_view::npos && end - at - 1 > kMaxDigits) return true;
  }
  return false;
}

}  // namespace

bool is_mangled(std::string_view name) {
  return name.starts_with("_Z") || name.starts_with("_R") || name.starts_with("_GLOBAL_");
}

std::string demangle(std::string_view name) {
  if (!is_mangled(name) || may_bind_countless_lifetimes(name)) return std::string(name);
  constexpr std::string_view kPltSuffix = "@plt";
  std::string_view stem = name;
  const bool is_stub = consume_suffix(stem, kPltSuffix);
  const std::string mangled(stem);

  // Rust goes first, since its legacy names are valid C++ names too.
  std::optional<std::string> text = run(rust_demangle_callback, mangled);
  if (!text) text = run(cplus_demangle_v3_callback, mangled);
  if (!text) return std::string(name);
  if (is_stub) *text += kPltSuffix;
  return std::move(*text);
}

}  // namespace kvmprof
