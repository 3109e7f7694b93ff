#include "kvmprof/base/build_id.h"

#include <elf.h>

#include <algorithm>

#include "kvmprof/base/text.h"

namespace kvmprof::inline base {

BuildId::BuildId(Bytes bytes) {
  bytes = bytes.first(std::min(bytes.size(), kMaxSize));
  std::ranges::copy(bytes, padded_.begin());
  if (*this != BuildId()) size_ = static_cast<uint8_t>(bytes.size());
}

BuildId BuildId::from_notes(ByteReader notes) {
  while (!notes.at_end()) {
    const uint32_t owner_size = notes.u32();
    const uint32_t content_size = notes.u32();
    const uint32_t type = notes.u32();
    const std::string_view owner = notes.padded_string(align_up(owner_size, 4));
    const Bytes content = notes.bytes(content_size);
    if (notes.ok() && type == NT_GNU_BUILD_ID && owner == "GNU") return BuildId(content);
    notes.skip(align_up(content_size, 4) - content_size);
  }
  return {};
}

std::string BuildId::hex() const { return hex_digits(bytes()); }

}  // namespace kvmprof::inline base
