#pragma once

#include <optional>
#include <vector>

#include "kvmprof/unwind/cfi/program_sections.h"

namespace kvmprof::unwind {

// Where functions begin and end, as the entries of an .eh_frame tell. Needs no search table.
class FunctionBounds {
 public:
  FunctionBounds() = default;
  FunctionBounds(const SectionCopy& eh_frame, size_t word_size);

  // Of the function that `address` is in.
  std::optional<ElfAddress> start_of(ElfAddress address) const;

 private:
  std::vector<AddressRange> functions_;  // by rising start
};

}  // namespace kvmprof::unwind
