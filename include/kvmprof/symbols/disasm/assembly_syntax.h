#pragma once

#include <cstdint>

namespace kvmprof::symbols {

enum class AssemblySyntax : uint8_t { Att, Intel };

}  // namespace kvmprof::symbols
