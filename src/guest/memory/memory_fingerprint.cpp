#include "memory/memory_fingerprint.h"

#include <algorithm>

#include "memory/scratch_bytes.h"

namespace kvmprof::guest {

void MemoryFingerprint::expect(GuestPhysical address, Bytes bytes) {
  const GuestPhysical end = address + bytes.size();
  // Each read pins a page, which costs more than copying what lies between two claims.
  if (!reads_.empty() &&
      reads_.back().start.value / kGuestPageSize == address.value / kGuestPageSize) {
    reads_.back() = {std::min(reads_.back().start, address), std::max(reads_.back().end, end)};
  } else {
    reads_.push_back({address, end});
  }
  claims_.push_back({reads_.size() - 1, address, bytes.size()});
  ByteWriter(expected_).bytes(bytes);
}

void MemoryFingerprint::expect(const LinuxKernel& kernel, GuestVirtual address, Bytes bytes) {
  const KernelField all{0, static_cast<uint32_t>(bytes.size())};
  expect(kernel, address, bytes, {&all, 1});
}

void MemoryFingerprint::expect(const LinuxKernel& kernel, GuestVirtual address, Bytes object,
                               std::span<const KernelField> fields) {
  for (uint64_t offset = 0; offset < object.size();) {
    const auto page = translate(*kernel.memory, kernel.tables, address + offset);
    if (!page) {
      unreadable_ = true;
      return;
    }
    const uint64_t page_end = std::min(offset + page->contiguous, object.size());
    for (const KernelField field : fields) {
      const uint64_t start = std::max<uint64_t>(field.offset, offset);
      const uint64_t end = std::min(uint64_t{field.offset} + field.size, page_end);
      if (start < end) expect(page->address + (start - offset), object.subspan(start, end - start));
    }
    offset = page_end;
  }
}

void MemoryFingerprint::remember(const PhysicalMemory& memory, Range<GuestPhysical> place) {
  ByteBuffer bytes(place.size());
  unreadable_ |= !memory.read(place.start, bytes);
  expect(place.start, bytes);
}

bool MemoryFingerprint::holds(const PhysicalMemory& memory) const {
  size_t total = 0;
  for (const auto& read : reads_) total += read.size();
  const ScratchBytes buffer(total);
  std::vector<PhysicalMemory::Piece> pieces;
  pieces.reserve(reads_.size());
  for (MutableBytes rest = buffer.bytes(); const auto& read : reads_) {
    pieces.push_back({read.start, rest.first(read.size())});
    rest = rest.subspan(read.size());
  }
  if (unreadable_ || !memory.read_all(pieces)) return false;

  ByteReader expected(expected_);
  return std::ranges::all_of(claims_, [&](const Claim& claim) {
    const PhysicalMemory::Piece& piece = pieces[claim.read];
    return as_text(piece.into.subspan(claim.address - piece.address, claim.size)) ==
           as_text(expected.bytes(claim.size));
  });
}

}  // namespace kvmprof::guest
