#pragma once

#include <optional>
#include <string>

#include "files/file_part.h"

namespace kvmprof::guest {

// The headers of a program of which only some pages can be read.
struct ElfOutline {
  struct Segment {
    uint32_t type = 0;
    uint32_t flags = 0;
    uint64_t offset = 0;
    uint64_t address = 0;
    uint64_t size = 0;  // in the file
  };
  struct Section {
    std::string name;
    uint32_t type = 0;
    uint64_t flags = 0;
    uint64_t address = 0;
    uint64_t offset = 0;
    uint64_t size = 0;
    uint32_t link = 0;
  };

  // Nothing for what is no little-endian program or library, or lacks its program headers.
  static std::optional<ElfOutline> read(const FilePartReader& file);

  size_t symbol_size() const { return word_size == 8 ? 24 : 16; }

  size_t word_size = 0;
  uint16_t type = 0;
  uint16_t machine = 0;
  uint64_t entry_point = 0;
  std::vector<Segment> segments;
  std::vector<Section> sections;
  // Else the sections are those that the segments tell of, and symbols do not know their indexes.
  bool has_section_headers = false;
};

}  // namespace kvmprof::guest
