#pragma once

#include <memory>

#include "kvmprof/base/address.h"
#include "kvmprof/unwind/cfi/program_sections.h"

namespace kvmprof::unwind {

struct FrameRule;

// Where in an instruction a frame's address lies.
enum class FramePlace : uint8_t {
  Interrupted,  // at its start
  InCall,       // at the last byte of a call
};

// The DWARF call frame information of one program: .eh_frame, and .debug_frame in it or in
// its debug file. Where those say nothing, its instructions are read. Any thread may use it.
// Nothing is read before the first question.
class CallFrameInfo {
 public:
  explicit CallFrameInfo(ProgramSections program);
  ~CallFrameInfo();

  const ProgramSections& program() const { return program_; }

  // How to find the caller of the code at `offset`, or null. The rule lasts as long as this object.
  const FrameRule* rule_at(FileOffset offset, FramePlace place) const;

 private:
  class Implementation;

  ProgramSections program_;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace kvmprof::unwind
