// The executable VMAs of a guest's process.
#pragma once

#include <array>
#include <optional>

#include "kernel/struct_reader.h"
#include "tasks/task_layout.h"

namespace kvmprof::guest {

struct ProgramLayout {
  AreaLayout areas;
  MappedFileLayout files;
};

// One mm_struct.
struct UserSpace {
  GuestVirtual mm;
  uint64_t id = 0;  // x86 counts them for its TLBs, and never uses a number again
  PageTables tables;
  uint64_t code_pages = 0;
  uint64_t vdso = 0;
};

// The kernel reuses the memory of all its objects at once, so their addresses do not tell two
// files apart. With the inode's stamps this does, and also a file from what was written over it.
struct OpenFile {
  GuestVirtual file, dentry, inode;
  uint64_t size = 0;
  std::array<uint64_t, 4> stamps{};

  bool operator==(const OpenFile&) const = default;
};

// While two are equal, they have the same code.
struct ExecutableVma {
  AddressRange range;
  uint64_t file_offset = 0;
  std::optional<OpenFile> file;

  bool operator==(const ExecutableVma&) const = default;
};

class AreaReader {
 public:
  struct Area {
    AddressRange range;
    bool is_code = false;
    uint64_t file_offset = 0;
    GuestVirtual file;
  };

  AreaReader(StructReader& reader, const ProgramLayout& layout, const UserSpace& space)
      : reader_(reader), layout_(layout), space_(space) {}

  // Each gives nothing also when it cannot be read, or is being changed.
  std::optional<Area> area_at(uint64_t address);
  // The first that ends above `address`.
  std::optional<Area> area_from(uint64_t address);
  std::optional<ExecutableVma> code_of(const Area& area);
  std::optional<OpenFile> open_file(GuestVirtual file);

 private:
  // What a maple tree has for all addresses from some one to `last`.
  struct Stretch {
    GuestVirtual vma;
    uint64_t last = UINT64_MAX;
  };

  GuestVirtual search_red_black_tree(uint64_t address);
  Stretch search_maple_tree(uint64_t address);
  std::optional<Area> read_area(GuestVirtual vma, uint64_t address);

  StructReader& reader_;
  const ProgramLayout& layout_;
  const UserSpace& space_;
};

}  // namespace kvmprof::guest
