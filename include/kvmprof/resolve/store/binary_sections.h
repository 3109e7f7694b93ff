#pragma once

#include "kvmprof/symbols/find/binary.h"
#include "kvmprof/unwind/cfi/program_sections.h"

namespace kvmprof::resolve {

// Hands a binary's files to the unwinders as bytes. `binary` must outlast the result.
unwind::ProgramSections sections_of(const symbols::Binary& binary);
// For generated code, whose offsets are its addresses. It is taken for x86-64 code.
unwind::ProgramSections sections_of(std::shared_ptr<const symbols::CopiedFile> generated);

}  // namespace kvmprof::resolve
