// Instructions for the code of a recording, with their targets named as its functions are.
#pragma once

#include <string>
#include <vector>

#include "kvmprof/resolve/store/symbolizer.h"
#include "kvmprof/symbols/disasm/disassembly.h"

namespace kvmprof::analysis {

struct Listing {
  const symbols::Binary* binary = nullptr;
  std::vector<symbols::Instruction> instructions;
  std::string why_none;  // the cause and the remedy; empty when there are instructions
};

// The instructions that begin in `dso_offsets`.
Listing list_code(const resolve::Dso& dso, AddressRange dso_offsets, symbols::AssemblySyntax syntax,
                  const resolve::Symbolizer& symbolizer);

// The one instruction of a frame. There is none, and no reason, where a kernel has patched itself
// so that the frame lies inside an instruction of its file.
Listing list_instruction(const resolve::Frame& frame, const resolve::Symbolizer& symbolizer);

}  // namespace kvmprof::analysis
