#pragma once

#include <Zydis/Zydis.h>

#include <cstdint>
#include <optional>
#include <string>

#include "kvmprof/base/bytes.h"
#include "kvmprof/symbols/disasm/assembly_syntax.h"

namespace kvmprof::symbols::x86 {

struct DecodedInstruction {
  size_t size = 1;
  std::string text = "(bad)";
  std::optional<uint64_t> branch_target;  // `text` ends with it
  std::optional<uint64_t> data_target;    // of an operand that is relative to the instruction
  bool branches = false;
};

class InstructionDecoder {
 public:
  // `machine` is an EM_ constant.
  static bool knows(uint16_t machine);
  InstructionDecoder(uint16_t machine, AssemblySyntax syntax);

  DecodedInstruction decode(Bytes code, uint64_t address) const;

 private:
  ZydisDecoder decoder_{};
  ZydisFormatter formatter_{};
  AssemblySyntax syntax_;
};

}  // namespace kvmprof::symbols::x86
