#include "kernel/kernel_identity.h"

#include <elf.h>

#include <algorithm>
#include <optional>
#include <string_view>

#include "kvmprof/base/text.h"

namespace kvmprof::guest {
namespace {

constexpr std::string_view kBanner = "Linux version ";
constexpr size_t kMaxReleaseSize = 64;
constexpr size_t kMaxNotesSize = 16 << 10;
constexpr size_t kMaxRodataSize = 64 << 20;

// Empty when it cannot be read.
ByteBuffer read_part(const LinuxKernel& kernel, const PhysicalMemory& memory, GuestVirtual start,
                     uint64_t size) {
  ByteBuffer bytes(size);
  if (!read_virtual(memory, kernel.tables, start, bytes)) bytes.clear();
  return bytes;
}

// What follows the text, up to the code for booting: the read-only data comes first. With page
// table isolation the gaps between the sections are not mapped, so this goes by physical address.
ByteBuffer read_after_text(const LinuxKernel& kernel, const PhysicalMemory& memory) {
  const GuestVirtual start(align_down(kernel.text.end.value - 1, kGuestPageSize));
  const GuestVirtual end = kernel.address_of("_sinittext").value_or(start + kMaxRodataSize);
  const std::optional<Translation> page = translate(memory, kernel.tables, start);
  ByteBuffer bytes(std::min(end - start, kMaxRodataSize));
  if (!page || !memory.read(page->address, bytes)) bytes.clear();
  return bytes;
}

std::string release_in(std::string_view text) {
  for (size_t at = 0; (at = text.find(kBanner, at)) != std::string_view::npos;) {
    at += kBanner.size();
    std::string_view rest = text.substr(at, kMaxReleaseSize + 2);
    const std::string_view release = take_until(rest, ' ');
    if (rest.starts_with('(') && release.find_first_of("0123456789") == 0)
      return printable(release);
  }
  return {};
}

// The vDSOs have build ids too, each within the first pages of an ELF file.
BuildId build_id_in(Bytes rodata) {
  constexpr std::string_view kTypeAndOwner("\3\0\0\0GNU\0", 8);
  const std::string_view text = as_text(rodata);
  const auto starts_elf = [&](size_t page) { return text.substr(page).starts_with(ELFMAG); };
  for (size_t at = 8; (at = text.find(kTypeAndOwner, at)) != std::string_view::npos; ++at) {
    const size_t page = align_down(at, kGuestPageSize);
    if (at % 4 != 0 || starts_elf(page) || (page > 0 && starts_elf(page - kGuestPageSize)))
      continue;
    const size_t size = sizeof(Elf64_Nhdr) + 4 + BuildId::kMaxSize;
    const BuildId id = BuildId::from_notes(ByteReader(rodata).at(at - 8).take(size));
    if (!id.empty()) return id;
  }
  return {};
}

}  // namespace

KernelIdentity KernelIdentity::of(const LinuxKernel& kernel, const PhysicalMemory& memory) {
  const std::optional<GuestVirtual> banner = kernel.address_of("linux_banner");
  const std::optional<GuestVirtual> notes = kernel.address_of("__start_notes");
  const std::optional<GuestVirtual> notes_end = kernel.address_of("__stop_notes");
  if (!banner || !notes || !notes_end) {
    const ByteBuffer rodata = read_after_text(kernel, memory);
    return {release_in(as_text(rodata)), build_id_in(rodata)};
  }
  const size_t notes_size = std::min(*notes_end - *notes, kMaxNotesSize);
  return {release_in(as_text(read_part(kernel, memory, *banner, 2 * kMaxReleaseSize))),
          BuildId::from_notes(ByteReader(read_part(kernel, memory, *notes, notes_size)))};
}

}  // namespace kvmprof::guest
