#include "kvmprof/guest/kernel/linux_kernel.h"

#include <elf.h>

#include <algorithm>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "kernel/kallsyms_tables.h"
#include "kernel/vmcoreinfo.h"
#include "memory/scratch_bytes.h"
#include "memory/touched_memory.h"
#include "x86/mmu/kernel_tables.h"

namespace kvmprof::guest {
namespace {

GuestVirtual required_symbol(const Vmcoreinfo& info, std::string_view name) {
  const std::optional<GuestVirtual> address = info.symbol(name);
  if (!address) fail("its VMCOREINFO lacks {}", name);
  return *address;
}

PackedSymbols symbols_by_keys(const TouchedMemory& memory, const KernelMapping& mapping,
                              const Vmcoreinfo& info) {
  const GuestVirtual table = required_symbol(info, "kallsyms_token_table");
  const GuestVirtual count = required_symbol(info, "kallsyms_num_syms");
  const std::optional<GuestVirtual> whole = info.symbol("kallsyms_addresses");
  const GuestVirtual array = whole ? *whole : required_symbol(info, "kallsyms_offsets");
  const GuestVirtual start(align_down(std::min(count, array).value, kGuestPageSize));
  if (table - start > kKallsymsBeforeTokens || !mapping.holds_for(memory, table)) {
    fail("its kallsyms is not where its VMCOREINFO says");
  }
  const ByteBuffer image =
      memory.copy({mapping.physical_of(start), mapping.physical_of(table) + kKallsymsAfterTokens});

  const std::optional<KallsymsTokens> tokens = KallsymsTokens::read(
      image, table - start, required_symbol(info, "kallsyms_token_index") - start);
  if (!tokens) fail("its kallsyms has no token table");
  KallsymsAddresses addresses{array - start, std::nullopt};
  if (const auto base = info.symbol("kallsyms_relative_base")) addresses.base = *base - start;
  return decode_kallsyms(
      image, start, mapping.word_size(),
      {*tokens, count - start, required_symbol(info, "kallsyms_names") - start, {addresses}});
}

// A copy of the kernel's image around its token table, which is the mapping's place. Each page is
// read once, however the copy grows.
class TablesCopy {
 public:
  TablesCopy(const TouchedMemory& memory, const KernelMapping& mapping)
      : memory_(memory),
        mapping_(mapping),
        base_(page_before(kKallsymsBeforeTokens)),
        room_(end_after(kKallsymsAfterTokens) - base_) {}

  // Takes in at least so many bytes before the token table, and after its index.
  void grow(uint64_t before, uint64_t after) {
    const Range wanted{
        std::min(page_before(std::min(before, kKallsymsBeforeTokens)), copied_.start),
        std::max(end_after(std::min(after, kKallsymsAfterTokens)), copied_.end)};
    for (const Range part : {Range{wanted.start, copied_.start}, Range{copied_.end, wanted.end}}) {
      const MutableBytes bytes = room_.bytes().subspan(part.start - base_, part.size());
      if (!bytes.empty() && !memory_.read(part.start, bytes)) std::ranges::fill(bytes, std::byte{});
    }
    copied_ = wanted;
  }

  // Counted from the start of the copy as it is now.
  KallsymsTokens tokens() const {
    const auto found = KallsymsTokens::read(bytes(), mapping_.physical - copied_.start);
    if (!found) fail("its kallsyms has no token table");
    return *found;
  }
  Bytes bytes() const { return room_.bytes().subspan(copied_.start - base_, copied_.size()); }

  std::optional<KallsymsTables> find_tables() const {
    return KallsymsTables::around(bytes(), tokens(), mapping_.word_size());
  }

  PackedSymbols decode(const KallsymsTables& tables) const {
    return decode_kallsyms(bytes(), mapping_.place - tables.tokens.table, mapping_.word_size(),
                           tables);
  }

 private:
  GuestPhysical page_before(uint64_t distance) const {
    const uint64_t table = mapping_.physical.value;
    return GuestPhysical(align_down(table - std::min(table, distance), kGuestPageSize));
  }
  GuestPhysical end_after(uint64_t distance) const {
    return mapping_.physical + kMaxTokenTableSize + kTokenIndexSize + distance;
  }

  const TouchedMemory& memory_;
  const KernelMapping& mapping_;
  GuestPhysical base_;  // of `room_`
  ScratchBytes room_;
  Range<GuestPhysical> copied_{mapping_.physical, mapping_.physical};
};

// Nothing tells for sure how large the tables are, and a page that is read may have to be swapped
// in. So the copy grows until it has the names, and then by the offsets on the side where they seem
// to be.
PackedSymbols symbols_by_shape(const TouchedMemory& memory, const KernelMapping& mapping) {
  constexpr uint64_t kFirstTry = 512 << 10;
  constexpr uint64_t kLastNames = 16 << 10;
  constexpr uint64_t kBaseAndPadding = 32;
  TablesCopy copy(memory, mapping);
  copy.grow(kFirstTry, 0);
  const uint64_t reach = KallsymsTables::reach_of_names(copy.bytes(), copy.tokens()) + kLastNames;
  for (uint64_t before = std::max(kFirstTry, reach); before < kKallsymsBeforeTokens;
       before += before / 4) {
    copy.grow(before, 0);
    const std::optional<KallsymsTables> names = copy.find_tables();
    if (!names) continue;
    const uint64_t count = ByteReader(copy.bytes()).at(names->count).u32();
    const uint64_t offsets = (4 * count) + kBaseAndPadding;
    const GuestPhysical middle(align_down(mapping.physical.value + (offsets / 2), 4));
    const bool follow = looks_like_offsets(memory.copy({middle, middle + kOffsetsSample}));
    copy.grow(names->tokens.table - names->count + (follow ? 0 : offsets), follow ? offsets : 0);
    try {
      return copy.decode(names->in_copy_with(copy.tokens(), count, mapping.word_size()));
    } catch (const Error&) {
      break;
    }
  }
  copy.grow(kKallsymsBeforeTokens, kKallsymsAfterTokens);
  const std::optional<KallsymsTables> tables = copy.find_tables();
  if (!tables) fail("no kallsyms names lie ahead of its token table");
  return copy.decode(*tables);
}

KernelMapping mapping_for(const TouchedMemory& memory, const KernelClue& clue,
                          const std::optional<Vmcoreinfo>& info) {
  if (clue.tables) {
    if (const auto mapping = find_place(memory, *clue.tables, clue.address)) return *mapping;
    fail("its page tables do not map its symbols");
  }
  const KernelMapping mapping =
      info ? kernel_mapping_from(memory, *info) : kernel_mapping_around(memory, clue.address);
  check_kernel_tables(memory, mapping.tables);
  return mapping;
}

constexpr std::string_view kBanner = "Linux version ";
constexpr size_t kMaxReleaseSize = 64;
constexpr size_t kMaxNotesSize = 16 << 10;
constexpr size_t kMaxRodataSize = 64 << 20;

// Empty when the part cannot be read.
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

// The release and the build id, from the kernel's tables, text and symbols. Either may stay empty.
std::pair<std::string, BuildId> read_identity(const LinuxKernel& kernel,
                                              const PhysicalMemory& memory) {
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

}  // namespace

std::shared_ptr<const LinuxKernel> LinuxKernel::open(std::shared_ptr<const PhysicalMemory> memory,
                                                     const KernelClue& clue) {
  const TouchedMemory touched(*memory);
  std::optional<Vmcoreinfo> info;
  if (clue.kind == KernelClue::Kind::Vmcoreinfo) info.emplace(touched, clue.address);
  const KernelMapping mapping = mapping_for(touched, clue, info);

  auto kernel = std::make_shared<LinuxKernel>();
  kernel->memory = std::move(memory);
  kernel->clue = clue;
  kernel->tables = mapping.tables;
  kernel->word_size = mapping.word_size();
  kernel->symbols =
      info ? symbols_by_keys(touched, mapping, *info) : symbols_by_shape(touched, mapping);
  // A kernel without CONFIG_KALLSYMS_ALL may lack _text, but decoding made sure of the others.
  const GuestVirtual start = kernel->address_of("_stext").value_or(GuestVirtual());
  kernel->text = {kernel->address_of("_text").value_or(start),
                  kernel->address_of("_etext").value_or(start)};
  if (kernel->text.empty() || !mapping.holds_for(touched, kernel->text.start) ||
      !mapping.holds_for(touched, kernel->text.end - 1)) {
    fail("its page tables do not map its text");
  }
  // A search may have come upon a copy of the pgd first.
  if (const auto top = kernel->address_of(pgd_symbol(kernel->word_size))) {
    kernel->tables.root = mapping.physical_of(*top);
    if (!KernelMapping{kernel->tables, mapping.place, mapping.physical}.holds_for(touched, *top)) {
      fail("its top page table does not map it");
    }
  } else if (clue.tables) {
    // Before Linux 5.16 the trampoline's pgd maps nothing but the image.
    kernel->tables = kernel_mapping_around(touched, clue.address).tables;
  }

  // The image knows better than a page that an earlier kernel in the same place may have left.
  auto [release, build_id] = read_identity(*kernel, touched);
  kernel->release = std::move(release);
  if (info && kernel->release.empty()) kernel->release = printable(info->text("OSRELEASE"));
  kernel->build_id = info && build_id.empty() ? info->build_id() : build_id;
  return kernel;
}

std::optional<uint64_t> LinuxKernel::read_word(GuestVirtual address) const {
  uint64_t word = 0;
  if (!read(address, mutable_bytes_of(word).first(word_size))) return std::nullopt;
  return word;
}

}  // namespace kvmprof::guest
