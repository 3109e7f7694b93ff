#include "tasks/vma_namer.h"

#include <elf.h>

#include "tasks/file_path.h"

namespace kvmprof::guest {
namespace {

// The tracer answers no stop meanwhile. Naming a file takes about twenty.
constexpr size_t kMaxReads = 1024;
constexpr size_t kReadsForLastFile = 128;
constexpr int kMaxXarrayDepth = 11;
// Between the start of a file and its code.
constexpr int kMaxEarlierAreas = 4;

template <typename Header, typename Segment>
BuildId build_id_in_segments(Bytes page) {
  const ByteReader file(page);
  const auto field = [&](uint64_t offset, size_t size) { return file.at(offset).word(size); };
  const uint64_t table = field(offsetof(Header, e_phoff), sizeof(Header::e_phoff));
  const uint64_t count = field(offsetof(Header, e_phnum), sizeof(Header::e_phnum));
  for (uint64_t i = 0; i < std::min(count, page.size() / sizeof(Segment)); ++i) {
    const uint64_t at = table + (i * sizeof(Segment));
    if (field(at + offsetof(Segment, p_type), sizeof(Segment::p_type)) != PT_NOTE) continue;
    ByteReader notes = file.at(field(at + offsetof(Segment, p_offset), sizeof(Segment::p_offset)));
    const uint64_t size = field(at + offsetof(Segment, p_filesz), sizeof(Segment::p_filesz));
    const BuildId id = BuildId::from_notes(notes.take(std::min(size, notes.remaining())));
    if (!id.empty()) return id;
  }
  return {};
}

// Linkers put the note into a file's first page, so that core dumps have it.
BuildId build_id_in_first_page(Bytes page) {
  if (!as_text(page).starts_with(ELFMAG)) return {};
  return ByteReader(page).at(EI_CLASS).u8() == ELFCLASS32
             ? build_id_in_segments<Elf32_Ehdr, Elf32_Phdr>(page)
             : build_id_in_segments<Elf64_Ehdr, Elf64_Phdr>(page);
}

}  // namespace

VmaNamer::VmaNamer(const LinuxKernel& kernel, const ProgramLayout& layout, const UserSpace& space)
    : layout_(layout),
      space_(space),
      memory_(*kernel.memory, kMaxReads),
      reader_(memory_, kernel),
      areas_(reader_, layout, space) {}

NamedVma VmaNamer::name(const ExecutableVma& area) {
  NamedCode named{.range = area.range, .file_offset = area.file_offset};
  std::optional<BuildId> build_id;
  if (area.file) {
    named.path = read_file_path(reader_, layout_.files, *area.file);
    named.file_size = area.file->size;
    build_id = build_id_in_page_cache(*area.file);
    if (!build_id) build_id = build_id_in_process(area);
    memory_.forget();
    if (areas_.open_file(area.file->file) != area.file) named.path.clear();
  } else if (area.range.start == space_.vdso) {
    named.path = "[vdso]";
    build_id = build_id_in_process(area);
  } else {
    named.path = "//anon";
    build_id.emplace();
  }
  if (named.path.empty()) return {area, {.range = area.range}, false};
  named.build_id = build_id.value_or(BuildId());
  return {area, std::move(named), build_id.has_value()};
}

std::optional<ExecutableVma> VmaNamer::next_code(uint64_t& address) {
  // A hostile tree could lead on for ever through pages that are cached.
  constexpr int kMaxAreas = 4096;
  for (int count = 0; count < kMaxAreas && memory_.allowance() > kReadsForLastFile; ++count) {
    const std::optional<AreaReader::Area> area = areas_.area_from(address);
    if (!area || !is_same_space()) {
      address = UINT64_MAX;
      break;
    }
    address = area->range.end;
    if (std::optional<ExecutableVma> code = areas_.code_of(*area)) return code;
  }
  return std::nullopt;
}

std::optional<BuildId> VmaNamer::build_id_in_page_cache(const OpenFile& file) {
  if (!layout_.files.page_cache) return std::nullopt;
  const MappedFileLayout::PageCache& cache = *layout_.files.page_cache;
  const GuestVirtual owner = reader_.pointer(file.file, layout_.files.file.pages);
  // In an xarray the low bits are 2 for a node, and odd for what is left of an evicted page.
  uint64_t entry = reader_.value(owner, cache.root);
  for (int depth = 0; depth < kMaxXarrayDepth && entry % 4 == 2; ++depth) {
    entry = reader_.word(GuestVirtual(entry - 2), cache.slots, 0);
  }
  const GuestVirtual page(entry);
  const auto is_valid = [&] {
    const bool is_read = (reader_.value(page, cache.flags) & cache.is_read) != 0;
    const bool is_owned = reader_.pointer(page, cache.owner) == owner;
    return reader_.settle() && is_read && is_owned && entry % 4 == 0;
  };
  if (!is_valid()) return std::nullopt;
  const std::optional<BuildId> id =
      build_id_at(GuestPhysical((page - cache.first_page) / cache.page_size * kGuestPageSize));
  memory_.forget();
  return is_valid() ? id : std::nullopt;
}

std::optional<BuildId> VmaNamer::build_id_in_process(const ExecutableVma& area) {
  const std::optional<uint64_t> start = start_of_image(area);
  const auto page = start ? translate(memory_, space_.tables, GuestVirtual(*start)) : std::nullopt;
  if (!page) return std::nullopt;
  const std::optional<BuildId> id = build_id_at(page->address);
  // The tables may have gone to another process meanwhile, or the addresses to another file.
  memory_.forget();
  const std::optional<AreaReader::Area> now = areas_.area_at(area.range.start);
  return now && areas_.code_of(*now) == area && is_same_space() ? id : std::nullopt;
}

// Where the first page is mapped: a loader puts a file's segments one after the other.
std::optional<uint64_t> VmaNamer::start_of_image(const ExecutableVma& area) {
  uint64_t start = area.range.start;
  if (!area.file || area.file_offset == 0) return start;
  for (int step = 0; step < kMaxEarlierAreas; ++step) {
    const std::optional<AreaReader::Area> earlier = areas_.area_at(start - 1);
    if (!earlier || earlier->file != area.file->file) break;
    start = earlier->range.start;
    if (earlier->file_offset == 0) return start;
  }
  return std::nullopt;
}

std::optional<BuildId> VmaNamer::build_id_at(GuestPhysical page) const {
  std::array<std::byte, kGuestPageSize> bytes{};
  return memory_.read(page, bytes) ? std::optional(build_id_in_first_page(bytes)) : std::nullopt;
}

bool VmaNamer::is_same_space() {
  const uint64_t id = reader_.value(space_.mm, layout_.areas.mm.id);
  return reader_.settle() && id == space_.id;
}

}  // namespace kvmprof::guest
