// Writes small ELF files of either class and byte order, field by field as the ABI lays them out.
#pragma once

#include <elf.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::symbols {

struct ElfImage {
  struct Section {
    std::string name;
    uint32_t type = SHT_PROGBITS;
    uint64_t address = 0;
    std::string contents;
    uint32_t link = 0;
  };

  struct Entry {
    std::string name;
    uint64_t value = 0;
    uint64_t size = 0;
    uint16_t section = 1;
    uint8_t type = STT_FUNC;
  };

  // The one segment maps this offset to this address.
  static constexpr uint64_t kTextOffset = 0x1000;
  static constexpr uint64_t kTextAddress = 0x401000;
  static constexpr uint64_t kTextSize = 0x100;

  size_t word = 8;
  bool big_endian = false;
  uint16_t type = ET_DYN;
  uint16_t machine = EM_X86_64;
  std::vector<Section> sections{{"", SHT_NULL, 0, ""},
                                {".text", SHT_PROGBITS, kTextAddress, std::string(kTextSize, 0)}};

  std::string number(uint64_t value, size_t size) const {
    std::string text;
    for (size_t i = 0; i < size; ++i) {
      text += static_cast<char>(value >> (8 * (big_endian ? size - 1 - i : i)));
    }
    return text;
  }

  void add_build_id(const BuildId& id) {
    sections.push_back({".note.gnu.build-id", SHT_NOTE, 0,
                        number(4, 4) + number(id.bytes().size(), 4) + number(NT_GNU_BUILD_ID, 4) +
                            std::string("GNU", 4) + std::string(as_text(id.bytes()))});
  }

  void add_symbols(uint32_t table_type, const std::vector<Entry>& entries) {
    std::string names(1, 0);
    std::string table(word == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym), 0);
    for (const Entry& entry : entries) {
      const std::string extent = number(entry.value, word) + number(entry.size, word);
      const std::string kind =
          number(0x10U | entry.type, 1) + number(0, 1) + number(entry.section, 2);
      table += number(names.size(), 4) + (word == 8 ? kind + extent : extent + kind);
      names += entry.name + '\0';
    }
    sections.push_back({".strtab", SHT_STRTAB, 0, names});
    sections.push_back(
        {".symtab", table_type, 0, table, static_cast<uint32_t>(sections.size() - 1)});
  }

  std::string bytes() const {
    std::vector<Section> all = sections;
    all.push_back({".shstrtab", SHT_STRTAB, 0, ""});
    for (const Section& section : all) all.back().contents += section.name + '\0';

    std::string body = segment_header();
    std::string headers;
    size_t name_offset = 0;
    for (const Section& section : all) {
      body.resize(align_up(header_size() + body.size(), 8) - header_size());
      headers += number(name_offset, 4) + number(section.type, 4) +
                 number(section.name.empty() ? 0 : SHF_ALLOC, word) +
                 number(section.address, word) + number(header_size() + body.size(), word) +
                 number(section.contents.size(), word) + number(section.link, 4) + number(0, 4) +
                 number(1, word) + number(0, word);
      name_offset += section.name.size() + 1;
      body += section.contents;
    }
    return file_header(header_size() + body.size(), all.size()) + body + headers;
  }

  static std::shared_ptr<const ElfFile> load(std::string_view bytes) {
    return ElfFile::from_bytes(ByteBuffer(as_bytes(bytes).begin(), as_bytes(bytes).end()));
  }

 private:
  size_t header_size() const { return word == 8 ? sizeof(Elf64_Ehdr) : sizeof(Elf32_Ehdr); }

  std::string segment_header() const {
    const bool stripped = sections[1].type == SHT_NOBITS;
    const std::string flags = number(PF_R | PF_X, 4);
    const std::string place = number(stripped ? 0 : kTextOffset, word) +
                              number(kTextAddress, word) + number(0, word) +
                              number(stripped ? 0 : kTextSize, word) + number(kTextSize, word);
    return number(PT_LOAD, 4) + (word == 8 ? flags + place : place + flags) +
           number(0x200000, word);
  }

  std::string file_header(size_t sections_offset, size_t count) const {
    std::string ident = ELFMAG + number(word / 4, 1) + number(big_endian ? 2 : 1, 1) + number(1, 1);
    ident.resize(EI_NIDENT);
    return ident + number(type, 2) + number(machine, 2) + number(EV_CURRENT, 4) + number(0, word) +
           number(header_size(), word) + number(sections_offset, word) + number(0, 4) +
           number(header_size(), 2) + number(segment_header().size(), 2) + number(1, 2) +
           number(word == 8 ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr), 2) + number(count, 2) +
           number(count - 1, 2);
  }
};

}  // namespace kvmprof::symbols
