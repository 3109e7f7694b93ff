#pragma once

#include <optional>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/bytes.h"

namespace kvmprof::symbols {

class ElfFile;

// Where functions begin and end, as the entries of unwind tables tell. Needs no search table.
class FunctionBounds {
 public:
  FunctionBounds() = default;
  // Of an .eh_frame that lies at `address`.
  FunctionBounds(const ByteReader& eh_frame, ElfAddress address, size_t word_size);
  // Of the file's .eh_frame and .debug_frame.
  explicit FunctionBounds(const ElfFile& file);

  // Each is about the function that `address` is in.
  std::optional<ElfAddress> start_of(ElfAddress address) const;
  std::optional<ElfAddress> end_of(ElfAddress address) const;

  // Of the first function that begins after `address`.
  std::optional<ElfAddress> next_start(ElfAddress address) const;

 private:
  const AddressRange* around(ElfAddress address) const;

  std::vector<AddressRange> functions_;  // by rising start
};

// For a .debug_frame whose code now lies `shift` further on.
void move_debug_frame(ByteBuffer& debug_frame, uint64_t shift, size_t word_size);

}  // namespace kvmprof::symbols
