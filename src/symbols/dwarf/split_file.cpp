#include "dwarf/split_file.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "kvmprof/base/text.h"

#include "dwarf/dwarf_image.h"

namespace kvmprof::symbols {
namespace {

// The same in DWARF 5 and in GNU's packages for DWARF 4, which have no range lists.
constexpr uint32_t kInfoColumn = 1;
constexpr uint32_t kAbbrevColumn = 3;
constexpr uint32_t kStringOffsetsColumn = 6;
constexpr uint32_t kRangeListsColumn = 8;

constexpr auto kSplitStems = std::to_array<std::string_view>(
    {"info.dwo", "abbrev.dwo", "str_offsets.dwo", "str.dwo", "rnglists.dwo"});

bool has_stem(const ElfSection& section, std::string_view stem) {
  std::string_view name = section.name;
  return (consume_prefix(name, ".debug_") || consume_prefix(name, ".zdebug_")) && name == stem;
}

// The strings of a package are those of all its units, so one unit gets a copy of its own.
ByteBuffer extract_strings(const ByteReader& all, ByteBuffer& offsets, size_t header_size,
                           size_t offset_size) {
  ByteBuffer strings;
  ByteReader entries(offsets, all.order());
  const Bytes header = entries.bytes(header_size);
  ByteBuffer moved(header.begin(), header.end());
  while (entries.remaining() >= offset_size) {
    // Linkers let a string be the tail of another, but only a forged unit has this much.
    if (strings.size() / 2 > all.remaining()) return {};
    append_number(moved, strings.size(), offset_size, all.order());
    ByteWriter(strings).c_string(string_at(all, entries.word(offset_size)));
  }
  offsets = std::move(moved);
  return strings;
}

}  // namespace

const ElfSection* SplitFile::section(std::string_view stem) const {
  const auto found = std::ranges::find_if(
      file_->sections(), [&](const ElfSection& section) { return has_stem(section, stem); });
  return found != file_->sections().end() ? &*found : nullptr;
}

ByteReader SplitFile::whole(std::string_view stem) {
  const auto [kept, is_new] = expanded_.try_emplace(stem);
  if (const ElfSection* const found = is_new ? section(stem) : nullptr) {
    kept->second = file_->expanded_copy_of(*found);
  }
  return ByteReader(kept->second, file_->order());
}

ByteBuffer SplitFile::part(std::string_view stem, AddressRange range) {
  const ElfSection* const found = section(stem);
  if (found == nullptr) return {};
  if (!found->is_compressed()) {
    if (range.end > found->size) return {};
    return file_->copy_of(FileOffset(found->offset + range.start), range.size());
  }
  const Bytes bytes = whole(stem).at(range.start).bytes(range.size());
  return {bytes.begin(), bytes.end()};
}

// The index is a hash table of ids, which gives a row of a table of offsets and of one of sizes.
std::optional<SplitFile::Contributions> SplitFile::find_in_index(uint64_t id) {
  constexpr uint64_t kMaxColumns = 16;
  ByteReader index = whole("cu_index").at(4);
  const uint64_t columns = index.u32();
  const uint64_t units = index.u32();
  const uint64_t slots = index.u32();
  const ByteReader ids = index.take(8 * slots);
  const ByteReader rows = index.take(4 * slots);
  if (!index.ok() || columns > kMaxColumns || slots == 0) return std::nullopt;
  ByteReader kinds = index.take(4 * columns);
  const ByteReader offsets = index.take(4 * columns * units);
  const ByteReader sizes = index.take(4 * columns * units);

  uint64_t slot = id % slots;
  for (uint64_t tries = 0; tries < slots && index.ok(); ++tries) {
    const uint64_t row = rows.at(4 * slot).u32();
    if (row == 0 || row > units) break;
    if (ids.at(8 * slot).u64() == id) {
      Contributions contributions;
      for (uint64_t column = 0; column < columns; ++column) {
        const uint64_t cell = 4 * (((row - 1) * columns) + column);
        contributions[kinds.u32()] = range_of(offsets.at(cell).u32(), sizes.at(cell).u32());
      }
      return contributions;
    }
    slot = (slot + (((id >> 32) % slots) | 1)) % slots;
  }
  return std::nullopt;
}

// With -fdebug-types-section, each type has a .debug_info.dwo of its own beside the unit's.
ByteBuffer SplitFile::image_of_single_file() const {
  uint64_t unread = file_->size();  // sections may overlap
  std::vector<ImageSection> sections;
  for (const std::string_view stem : kSplitStems) {
    ImageSection& joined =
        sections.emplace_back(ImageSection{.name = ".debug_" + std::string(stem)});
    for (const ElfSection& section : file_->sections()) {
      if (!has_stem(section, stem) || section.size > unread) continue;
      unread -= section.size;
      ByteWriter(joined.bytes).bytes(file_->expanded_copy_of(section));
    }
  }
  return write_dwarf_image(*file_, std::move(sections));
}

ByteBuffer SplitFile::image_for(uint64_t id, unsigned version, size_t offset_size) {
  if (section("cu_index") == nullptr) return image_of_single_file();
  std::optional<Contributions> unit = find_in_index(id);
  if (!unit) return {};
  ByteBuffer offsets = part("str_offsets.dwo", (*unit)[kStringOffsetsColumn]);
  ByteBuffer strings =
      extract_strings(whole("str.dwo"), offsets, version >= 5 ? 2 * offset_size : 0, offset_size);
  std::vector<ImageSection> sections;
  sections.push_back({".debug_info.dwo", part("info.dwo", (*unit)[kInfoColumn])});
  sections.push_back({".debug_abbrev.dwo", part("abbrev.dwo", (*unit)[kAbbrevColumn])});
  sections.push_back({".debug_rnglists.dwo", part("rnglists.dwo", (*unit)[kRangeListsColumn])});
  sections.push_back({".debug_str_offsets.dwo", std::move(offsets)});
  sections.push_back({".debug_str.dwo", std::move(strings)});
  return write_dwarf_image(*file_, std::move(sections));
}

}  // namespace kvmprof::symbols
