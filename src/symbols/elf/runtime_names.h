// The names that OCaml's compiler and a JVM's agent give to code. Each function gives nothing for a
// name of another form.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kvmprof::symbols {

// "camlQueue__drain_17" is "Queue.drain_17".
std::optional<std::string> demangle_ocaml(std::string_view name);

// "Ldemo/Cart;add(I[B)V" is "demo.Cart.add(int, byte[])".
std::optional<std::string> demangle_java(std::string_view name);

}  // namespace kvmprof::symbols
