#include "tasks/vma_namer.h"

#include <elf.h>

#include "files/page_cache.h"
#include "tasks/path_reader.h"

namespace kvmprof::guest {
namespace {

// The tracer answers no stop while it reads. Naming a file takes about twenty reads.
constexpr size_t kMaxReads = 1024;
constexpr size_t kReadsForLastFile = 128;
// Between the start of a file and its code.
constexpr int kMaxEarlierVmas = 4;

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

VmaNamer::VmaNamer(const LinuxKernel& kernel, const ProgramLayout& layout, const GuestMm& mm)
    : layout_(layout),
      mm_(mm),
      memory_(*kernel.memory, kMaxReads),
      reader_(memory_, kernel),
      vmas_(reader_, layout, mm) {}

NamedVma VmaNamer::name(const ExecutableVma& vma) {
  NamedCode named{.range = vma.range, .file_offset = vma.file_offset};
  std::optional<BuildId> build_id;
  if (vma.file) {
    PathReader paths(reader_, layout_);
    named.path = paths.path_of(*vma.file);
    if (!reader_.take_ok()) named.path.clear();
    named.outer_path = paths.outer_path_of(*vma.file);
    if (!reader_.take_ok() || named.outer_path == named.path) named.outer_path.clear();
    named.file_size = vma.file->size;
    build_id = build_id_in_page_cache(*vma.file);
    if (!build_id) build_id = build_id_in_process(vma);
    memory_.forget();
    if (vmas_.open_file(vma.file->file) != vma.file) named.path.clear();
  } else if (vma.range.start == mm_.vdso) {
    named.path = "[vdso]";
    build_id = build_id_in_process(vma);
  } else {
    named.path = "//anon";
    build_id.emplace();
  }
  if (named.path.empty()) return {vma, {.range = vma.range}, false};
  named.build_id = build_id.value_or(BuildId());
  // .NET and PHP generate code in shared memory, which the kernel keeps as a file.
  if (named.path == "/memfd:doublemapper (deleted)" || named.path == "/dev/zero (deleted)") {
    return {vma, {.range = vma.range, .path = "//anon"}};
  }
  named.file = mm_.file_number_of(vma);
  return {vma, std::move(named), build_id.has_value()};
}

std::optional<ExecutableVma> VmaNamer::next_code(uint64_t& address) {
  // A hostile tree could lead on for ever through pages that are cached.
  constexpr int kMaxVmas = 4096;
  for (int count = 0; count < kMaxVmas && memory_.allowance() > kReadsForLastFile; ++count) {
    const std::optional<VmaReader::Vma> vma = vmas_.vma_from(address);
    if (!vma || !is_same_mm()) {
      address = UINT64_MAX;
      break;
    }
    address = vma->range.end;
    if (std::optional<ExecutableVma> code = vmas_.code_of(*vma)) return code;
  }
  return std::nullopt;
}

std::optional<BuildId> VmaNamer::build_id_in_page_cache(const OpenFile& file) {
  const GuestVirtual mapping = reader_.pointer(file.file, layout_.files.file.pages);
  const std::optional<GuestPhysical> page = find_cached_page(reader_, layout_.files, mapping, 0);
  if (!page) return std::nullopt;
  const std::optional<BuildId> id = build_id_at(*page);
  memory_.forget();
  return find_cached_page(reader_, layout_.files, mapping, 0) == page ? id : std::nullopt;
}

std::optional<BuildId> VmaNamer::build_id_in_process(const ExecutableVma& vma) {
  const std::optional<uint64_t> start = start_of_image(vma);
  const auto page = start ? translate(memory_, mm_.tables, GuestVirtual(*start)) : std::nullopt;
  if (!page) return std::nullopt;
  const std::optional<BuildId> id = build_id_at(page->address);
  // The tables may have gone to another process meanwhile, or the addresses to another file.
  memory_.forget();
  const std::optional<VmaReader::Vma> now = vmas_.vma_at(vma.range.start);
  return now && vmas_.code_of(*now) == vma && is_same_mm() ? id : std::nullopt;
}

// Where the first page is mapped: a loader puts a file's segments one after the other.
std::optional<uint64_t> VmaNamer::start_of_image(const ExecutableVma& vma) {
  uint64_t start = vma.range.start;
  if (!vma.file || vma.file_offset == 0) return start;
  for (int step = 0; step < kMaxEarlierVmas; ++step) {
    const std::optional<VmaReader::Vma> earlier = vmas_.vma_at(start - 1);
    if (!earlier || earlier->file != vma.file->file) break;
    start = earlier->range.start;
    if (earlier->file_offset == 0) return start;
  }
  return std::nullopt;
}

std::optional<BuildId> VmaNamer::build_id_at(GuestPhysical page) const {
  std::array<std::byte, kGuestPageSize> bytes{};
  return memory_.read(page, bytes) ? std::optional(build_id_in_first_page(bytes)) : std::nullopt;
}

bool VmaNamer::is_same_mm() {
  const uint64_t id = reader_.value(mm_.address, layout_.vmas.mm.id);
  return reader_.take_ok() && id == mm_.id;
}

}  // namespace kvmprof::guest
