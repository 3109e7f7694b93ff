#pragma once

#include <string>
#include <string_view>

namespace kvmprof {

// C++ and Rust, as perf shows them: without parameters or hashes. Other names come back unchanged.
std::string demangle(std::string_view name);

}  // namespace kvmprof
