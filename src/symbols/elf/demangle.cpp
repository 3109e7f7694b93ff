#include "kvmprof/symbols/elf/demangle.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <iterator>
#include <optional>
#include <stdexcept>
#include <vector>

// Without this, libiberty declares a basename() that clashes with the C library's.
#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

#include "elf/runtime_names.h"

namespace kvmprof::symbols {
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

// In Rust's v0 scheme "FG" or "DG", a number in base 62 and "_" declare that many lifetimes, and
// libiberty counts through them even where it prints nothing. The same letters occur in hashes and
// identifiers. There, and only there, the name still parses with another letter for the G.
bool binds_countless_lifetimes(const std::string& name) {
  constexpr size_t kMaxDigits = 2;
  if (!name.starts_with("_R")) return false;
  std::string probe = name;
  for (size_t at = name.find('G'); at != std::string::npos; at = name.find('G', at + 1)) {
    const bool is_long = name.substr(at + 1, kMaxDigits + 1).find('_') == std::string::npos;
    if (is_long && (name[at - 1] == 'F' || name[at - 1] == 'D')) probe[at] = 'H';
  }
  return probe != name && !run(rust_demangle_callback, probe);
}

std::array<const demangle_component*, 2> children_of(const demangle_component& node) {
  switch (node.type) {
    case DEMANGLE_COMPONENT_BUILTIN_TYPE:
    case DEMANGLE_COMPONENT_CHARACTER:
    case DEMANGLE_COMPONENT_FUNCTION_PARAM:
    case DEMANGLE_COMPONENT_NAME:
    case DEMANGLE_COMPONENT_NUMBER:
    case DEMANGLE_COMPONENT_OPERATOR:
    case DEMANGLE_COMPONENT_SUB_STD:
    case DEMANGLE_COMPONENT_TEMPLATE_PARAM:
    case DEMANGLE_COMPONENT_UNNAMED_TYPE:
      return {};
    case DEMANGLE_COMPONENT_CTOR:
      return {node.u.s_ctor.name};
    case DEMANGLE_COMPONENT_DTOR:
      return {node.u.s_dtor.name};
    case DEMANGLE_COMPONENT_EXTENDED_OPERATOR:
      return {node.u.s_extended_operator.name};
    case DEMANGLE_COMPONENT_DEFAULT_ARG:
    case DEMANGLE_COMPONENT_LAMBDA:
      return {node.u.s_unary_num.sub};
    default:
      return {node.u.s_binary.left, node.u.s_binary.right};
  }
}

// Before it prints a C++ pack expansion, libiberty searches it along every path. Back references
// can double the paths at each level, and no output tells us to stop.
bool has_countless_paths(const std::string& name) {
  // libiberty allows two nodes for each character, and refuses to print more than its limit.
  const size_t max_nodes = 2 * name.size();
  const size_t start = name.find("_Z");
  const auto has = [&](std::string_view code) { return name.find(code) != std::string::npos; };
  if (start == std::string::npos || max_nodes > DEMANGLE_RECURSION_LIMIT) return false;
  if (!has("Dp") && !has("sp") && !has("sZ")) return false;

  void* memory = nullptr;
  std::vector<const demangle_component*> pending{
      cplus_demangle_v3_components(&name[start], DMGL_NO_OPTS, &memory)};
  const CHandle<demangle_component, free> nodes(static_cast<demangle_component*>(memory));
  if (!nodes) return false;
  for (size_t steps = 0; !pending.empty();) {
    const demangle_component* const node = pending.back();
    pending.pop_back();
    // Each release has other kinds of node, and some hold no pointers to nodes.
    if (std::less()(node, nodes.get()) || !std::less()(node, nodes.get() + max_nodes)) continue;
    if (++steps > kMaxDemangledSize) return true;
    std::ranges::copy(children_of(*node), std::back_inserter(pending));
  }
  return false;
}

bool is_cpp_or_rust(std::string_view name) {
  return name.starts_with("_Z") || name.starts_with("_R") || name.starts_with("_GLOBAL_");
}

std::optional<std::string> demangle_cpp_or_rust(const std::string& name) {
  if (binds_countless_lifetimes(name) || has_countless_paths(name)) return std::nullopt;
  // Rust goes first, since its legacy names are valid C++ names too.
  std::optional<std::string> text = run(rust_demangle_callback, name);
  return text ? std::move(text) : run(cplus_demangle_v3_callback, name);
}

}  // namespace

bool is_mangled(std::string_view name) {
  return is_cpp_or_rust(name) || name.starts_with("caml") ||
         (name.starts_with('L') && name.find(';') != std::string_view::npos);
}

std::string demangle(std::string_view name) {
  if (!is_mangled(name)) return std::string(name);
  constexpr std::string_view kPltSuffix = "@plt";
  std::string_view stem = name;
  const bool is_stub = consume_suffix(stem, kPltSuffix);
  std::optional<std::string> text = is_cpp_or_rust(stem) ? demangle_cpp_or_rust(std::string(stem))
                                    : stem.starts_with('L') ? demangle_java(stem)
                                                            : demangle_ocaml(stem);
  if (!text) return std::string(name);
  if (is_stub) *text += kPltSuffix;
  return std::move(*text);
}

}  // namespace kvmprof::symbols
