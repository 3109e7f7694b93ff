#pragma once

#include <cstdint>
#include <vector>

namespace kvmprof::unwind {

// One step of a DWARF expression. Literals are all DW_OP_constu, registers all DW_OP_bregx, and a
// jump's operand is the index of its target.
struct Operation {
  uint8_t code = 0;
  uint8_t register_number = 0;
  uint64_t operand = 0;

  bool operator==(const Operation&) const = default;
};

using Expression = std::vector<Operation>;

// A row of call frame information: how to get the caller's registers from those of a frame. The
// CFA is the caller's stack pointer. A register that is not listed keeps its value.
struct FrameRule {
  enum class Kind : uint8_t {
    Call,
    Signal,  // the "caller" was interrupted, and may be on another stack
    Outermost,
    Unusable,
  };

  struct Saved {
    uint8_t number = 0;
    int32_t offset = 0;  // from the CFA

    bool operator==(const Saved&) const = default;
  };

  struct Computed {
    uint8_t number = 0;
    bool is_value = false;  // or else the address at which it was saved
    Expression expression;

    bool operator==(const Computed&) const = default;
  };

  Kind kind = Kind::Unusable;
  bool is_from_code = false;  // and not from a table, so a step by it is checked
  uint8_t word_size = 0;
  uint8_t cfa_register = 0;
  int32_t cfa_offset = 0;
  Expression cfa_expression;  // if there is one, it replaces the two above
  std::vector<Saved> saved;
  std::vector<Computed> computed;
  uint16_t forgotten = 0;  // a bit for each register whose place is not known

  bool operator==(const FrameRule&) const = default;
};

}  // namespace kvmprof::unwind
