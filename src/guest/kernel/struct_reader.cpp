#include "kernel/struct_reader.h"

#include <algorithm>

namespace kvmprof::guest {

uint64_t StructReader::value(GuestVirtual object, KernelField field) {
  uint64_t value = 0;
  read(object + field.offset,
       mutable_bytes_of(value).first(std::min<size_t>(field.size, sizeof value)));
  return value;
}

uint64_t StructReader::word(GuestVirtual object, KernelField field, uint64_t index) {
  return value(object + (index * word_size()), {field.offset, static_cast<uint32_t>(word_size())});
}

std::string StructReader::text(GuestVirtual address, size_t size) {
  std::array<std::byte, 256> buffer{};
  const MutableBytes bytes = MutableBytes(buffer).first(std::min(size, buffer.size()));
  read(address, bytes);
  return std::string(ByteReader(bytes).padded_string(bytes.size()));
}

void StructReader::read(GuestVirtual address, MutableBytes into) {
  for (MutableBytes rest = into; !rest.empty();) {
    const size_t size = std::min(rest.size(), kGuestPageSize - (address.value % kGuestPageSize));
    const std::optional<GuestPhysical> place = physical_of(address);
    if (!place || !memory_.read(*place, rest.first(size))) {
      ok_ = false;
      std::ranges::fill(into, std::byte{});
      return;
    }
    address = address + size;
    rest = rest.subspan(size);
  }
}

std::optional<GuestPhysical> StructReader::physical_of(GuestVirtual address) {
  const uint64_t number = address.value / kGuestPageSize;
  Page& page = recent_[number % recent_.size()];
  if (page.number != number) {
    // A null pointer needs no look at the tables.
    if (number == 0) return std::nullopt;
    const auto found = translate(memory_, kernel_.tables, GuestVirtual(number * kGuestPageSize));
    if (!found) return std::nullopt;
    page = {number, found->address};
  }
  return page.start + (address.value % kGuestPageSize);
}

}  // namespace kvmprof::guest
