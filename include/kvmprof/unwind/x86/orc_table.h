// ORC, the unwind tables of x86-64 Linux.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kvmprof/base/shared_bytes.h"

namespace kvmprof::unwind {

// Named for the release that brought each, though vendors move them into older ones.
enum class OrcFormat : uint8_t { Linux4Dot14, Linux6Dot3, Linux6Dot4, Linux7Dot1 };

// How to find the frame above, whatever format said it.
struct OrcRow {
  // What lies at the frame's address: a return address just below it, a pt_regs, or the five words
  // that an interrupt pushes.
  enum class Kind : uint8_t { Undefined, Outermost, Call, Registers, InterruptFrame };
  enum class Base : uint8_t { None, Frame, Ax, Dx, Di, Bp, Sp, R10, R13 };
  // Whether the frame's address is loaded from memory, and if so when the offset is added.
  enum class Load : uint8_t { Never, BeforeAdding, AfterAdding };

  Kind kind = Kind::Undefined;
  Base frame_base = Base::None;
  Load load = Load::Never;
  int16_t frame_offset = 0;
  Base bp_base = Base::None;  // of the slot in which bp is saved
  int16_t bp_offset = 0;
  bool interrupted = false;  // the frame above is not at a call
};

// Nothing when these are not the rows of a kernel.
std::optional<OrcFormat> probe_orc_format(Bytes rows);

// The rows of a kernel or a module, kept as they were read: a walk meets very few of them.
class OrcTable {
 public:
  static constexpr size_t kAddressSize = 4;
  static constexpr size_t kRowSize = 6;

  // Each of `addresses` is relative to its own place, and they lay at `addresses_start`.
  OrcTable(OrcFormat format, uint64_t addresses_start, SharedBytes addresses, SharedBytes rows);

  OrcFormat format() const { return format_; }
  OrcRow row_at(uint64_t address) const;

 private:
  uint64_t address_of(size_t index) const;
  OrcRow row(size_t index) const;

  OrcFormat format_;
  uint64_t addresses_start_;
  SharedBytes addresses_;
  SharedBytes rows_;
};

}  // namespace kvmprof::unwind
