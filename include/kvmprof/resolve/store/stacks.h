// Frames and stacks as integers: each distinct one is stored, and later resolved, once.
#pragma once

#include <cstdint>

#include "kvmprof/base/interner.h"
#include "kvmprof/perfdata/format/perf_record.h"

namespace kvmprof::resolve {

class Dso;

enum class FrameId : uint32_t {};
enum class StackId : uint32_t { Empty = 0 };

enum class FrameRole : uint8_t {
  Executing,
  Returning,  // just past a call, and so perhaps just past the end of the calling function
  Unwound,    // by DWARF, which has moved a return address back into its call
  BranchSource,
  BranchTarget,
};

struct Frame {
  const Dso* dso = nullptr;
  uint64_t dso_offset = 0;  // without a Dso, the address
  perfdata::CpuMode mode = perfdata::CpuMode::Unknown;
  FrameRole role = FrameRole::Executing;
  uint32_t serial = 0;  // in a MergedStore, where one address may have had several names

  bool operator==(const Frame&) const = default;
  uint64_t hash() const { return hash_of(dso, dso_offset + serial); }
};

// A stack is its innermost frame and the stack of its caller, which always has a lower id.
struct StackTop {
  StackId callers = StackId::Empty;
  FrameId frame{};

  bool operator==(const StackTop&) const = default;
  uint64_t hash() const { return hash_of(index_of(callers) << 32 | index_of(frame)); }
  size_t parent_index() const { return index_of(callers); }
};

struct Stacks {
  Stacks() { tops.intern({StackId{UINT32_MAX}, {}}); }  // takes the id of the empty stack

  // Innermost first.
  template <typename Visit>
  void for_each_frame(StackId stack, Visit visit) const {
    for (; stack != StackId::Empty; stack = tops[stack].callers) visit(tops[stack].frame);
  }

  Interner<Frame, FrameId> frames;
  Interner<StackTop, StackId> tops;
};

}  // namespace kvmprof::resolve
