// The start of a recording, and in file form the sections that it points to.
#pragma once

#include <array>
#include <cstdint>

#include "kvmprof/perfdata/format/attr.h"

#include "header/metadata_builder.h"
#include "read/input.h"

namespace kvmprof::perfdata {

// "PERFILE2" on a little-endian machine.
constexpr uint64_t kFileMagic = 0x32454c4946524550;
constexpr uint64_t kPipeHeaderSize = 16;
constexpr uint64_t kFileHeaderSize = 104;
constexpr uint64_t kSectionSize = 16;

// Stands in the unused offset of the event types for as long as Writer has not finished.
constexpr uint64_t kUnfinishedMark = 0x21464f52504d564b;

// What begins the file form, as kvmprof writes it.
struct FileHeader {
  uint64_t magic = kFileMagic;
  uint64_t size = kFileHeaderSize;
  uint64_t attr_entry_size = sizeof(Attr) + kSectionSize;
  uint64_t attrs_offset = 0;
  uint64_t attrs_size = 0;
  uint64_t data_offset = 0;
  uint64_t data_size = 0;
  uint64_t event_types_offset = kUnfinishedMark;
  uint64_t event_types_size = 0;
  std::array<uint64_t, 4> features{};
};
static_assert(sizeof(FileHeader) == kFileHeaderSize);

// Where a part of the file lies. After the data comes one for each feature.
struct FileSection {
  uint64_t offset = 0;
  uint64_t size = 0;
};
static_assert(sizeof(FileSection) == kSectionSize);

// Leaves `input` at the first record. Fails for what is no recording, saying what it seems to be.
void read_file_header(Input& input, MetadataBuilder& builder);

}  // namespace kvmprof::perfdata
