#include "x86/mmu/held_mm.h"

#include "x86/mmu/page_format.h"

namespace kvmprof::guest {
namespace {

// With page-table isolation, the kernel's copy of the pgd forbids all user code.
bool is_executable_below_top(const Translation& found) {
  return std::ranges::none_of(
      std::span(found.entries).first(found.entry_count).subspan(found.entry_count > 0 ? 1 : 0),
      [](const Translation::Entry& entry) { return (entry.value & kEntryNoExecute) != 0; });
}

std::optional<uint64_t> word_in(Bytes bytes, uint64_t offset, size_t size) {
  ByteReader reader = ByteReader(bytes, std::endian::little).at(offset);
  const uint64_t value = reader.word(size);
  return reader.ok() ? std::optional(value) : std::nullopt;
}

}  // namespace

std::optional<uint64_t> HeldMm::read(uint64_t address, size_t size) {
  const uint64_t offset = address % kGuestPageSize;
  if (offset + size > kGuestPageSize) {
    const size_t half = size / 2;
    const std::optional<uint64_t> low = read(address, half);
    const std::optional<uint64_t> high = read(address + half, half);
    return low && high ? std::optional(*low | (*high << (8 * half))) : std::nullopt;
  }
  return word_in(view(address, size), 0, size);
}

void HeldMm::copy(uint64_t address, size_t size, ByteBuffer& out) {
  for (AddressRange rest = range_of(address, size); !rest.empty();) {
    const Bytes part =
        view(rest.start, std::min(rest.size(), kGuestPageSize - (rest.start % kGuestPageSize)));
    if (part.empty()) return;
    ByteWriter(out).bytes(part);
    rest.start += part.size();
  }
}

Bytes HeldMm::view(uint64_t address, size_t size) {
  const std::optional<GuestPhysical> page = page_at(address).start;
  return page ? memory_.view(*page + (address % kGuestPageSize), size) : Bytes();
}

HeldMm::Page& HeldMm::page_at(uint64_t address) {
  const uint64_t number = address / kGuestPageSize;
  Page& page = recent_[number % recent_.size()];
  if (page.number == number) return page;
  page = {.number = number};
  const auto found = translate(memory_, tables_, GuestVirtual(number * kGuestPageSize));
  if (!found || (pages_ != Pages::All && !found->user)) return page;
  page.start = found->address;
  page.executable =
      pages_ == Pages::LinuxUser ? is_executable_below_top(*found) : found->executable;
  return page;
}

std::optional<uint64_t> HeldKernelMm::read(uint64_t address, size_t size) {
  if (code_.method() != GuestUnwind::Scan) return mm_.read(address, size);
  const LinuxCode::Part* const part = code_.part_at(GuestVirtual(address));
  const auto copied =
      part != nullptr ? word_in(part->copy, address - part->text.start.value, size) : std::nullopt;
  return copied ? copied : mm_.read(address, size);
}

bool HeldKernelMm::is_code(uint64_t address) {
  if (code_.part_at(GuestVirtual(address)) != nullptr) return true;
  // Asking the page tables about each word of a stack would take too many reads.
  return code_.method() != GuestUnwind::Scan && mm_.is_code(address);
}

const unwind::OrcTable* HeldKernelMm::orc_table_at(uint64_t address) const {
  const LinuxCode::Part* const part = code_.part_at(GuestVirtual(address));
  return part != nullptr && part->orc ? &*part->orc : nullptr;
}

std::optional<uint64_t> HeldKernelMm::function_start(uint64_t address) const {
  const std::optional<GuestVirtual> start = code_.function_start(GuestVirtual(address));
  return start ? std::optional(start->value) : std::nullopt;
}

}  // namespace kvmprof::guest
