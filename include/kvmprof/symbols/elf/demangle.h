#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace kvmprof::symbols {

// Back references let a short name stand for an endless text. One that outgrows this stays mangled.
constexpr size_t kMaxDemangledSize = size_t{64} << 10;

// Whether `name` begins like a name that demangle() would change.
bool is_mangled(std::string_view name);

// C++, Rust, OCaml and Java, as perf shows them: the first two without parameters or hashes. Other
// names come back unchanged.
std::string demangle(std::string_view name);

}  // namespace kvmprof::symbols
