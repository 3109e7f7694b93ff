#pragma once

#include "kvmprof/symbols/find/binary.h"
#include "kvmprof/unwind/cfi/program_sections.h"

namespace kvmprof::resolve {

// Hands a binary's files to the unwinders as bytes. `binary` must outlast the result.
unwind::ProgramSections sections_of(const symbols::Binary& binary);

}  // namespace kvmprof::resolve
