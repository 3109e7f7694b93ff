#pragma once

#include <cstdint>

namespace kvmprof {

enum class AssemblySyntax : uint8_t { Att, Intel };

}  // namespace kvmprof
