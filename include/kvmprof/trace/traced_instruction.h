#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kvmprof/base/bytes.h"

namespace kvmprof::trace {

// What a branch is, as a set of bits. kFlagLetters has perf's letter for each.
using FlowFlags = uint16_t;
inline constexpr FlowFlags kBranch = 1 << 0;
inline constexpr FlowFlags kCall = 1 << 1;
inline constexpr FlowFlags kReturn = 1 << 2;
inline constexpr FlowFlags kConditional = 1 << 3;
inline constexpr FlowFlags kSystemCall = 1 << 4;
inline constexpr FlowFlags kAsynchronous = 1 << 5;
inline constexpr FlowFlags kInterrupt = 1 << 6;
inline constexpr FlowFlags kAbort = 1 << 7;
inline constexpr FlowFlags kTraceBegin = 1 << 8;
inline constexpr FlowFlags kTraceEnd = 1 << 9;
inline constexpr FlowFlags kInTransaction = 1 << 10;
inline constexpr FlowFlags kVmEntry = 1 << 11;
inline constexpr FlowFlags kVmExit = 1 << 12;
inline constexpr std::string_view kFlagLetters = "bcrosyiABExgh";

enum class CodeWidth : uint8_t { Bits16, Bits32, Bits64 };

// What it takes to follow a trace through one x86 instruction, wherever that lies.
struct TracedInstruction {
  static constexpr size_t kMaxSize = 15;

  // What the trace must tell for the walk to go on.
  enum class Needs : uint8_t { Nothing, Decision, Target };

  std::array<std::byte, kMaxSize> code{};
  uint8_t size = 0;
  FlowFlags flags = 0;  // zero for one that is no branch
  Needs needs = Needs::Nothing;
  bool is_near = false;  // only near calls and returns take part in the compression of returns
  int32_t distance = 0;  // of a direct branch's target, from the instruction's end

  Bytes bytes() const { return Bytes(code).first(size); }
};

// Nothing unless `code` begins with a whole, valid instruction.
std::optional<TracedInstruction> classify_instruction(Bytes code, CodeWidth width);

}  // namespace kvmprof::trace
