// The start of a recording, and in file form the sections that it points to.
#pragma once

#include <cstdint>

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

// Leaves `input` at the first record. Fails for what is no recording, saying what it seems to be.
void read_file_header(Input& input, MetadataBuilder& builder);

}  // namespace kvmprof::perfdata
