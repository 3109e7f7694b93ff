// The executable VMAs of a guest's process.
#pragma once

#include <array>
#include <optional>

#include "kernel/struct_reader.h"
#include "tasks/task_layout.h"

namespace kvmprof::guest {

struct ProgramLayout {
  VmaLayout vmas;
  MappedFileLayout files;
  std::optional<NameLookupLayout> names;
  std::optional<GuestVirtual> first_task;  // init_task
};

// The kernel reuses the memory of all its objects at once, so their addresses do not tell two
// files apart. With the inode's stamps this does, and also a file from what was written over it.
struct OpenFile {
  GuestVirtual file, dentry, inode;
  uint64_t size = 0;
  std::array<uint64_t, 4> stamps{};

  bool still_has_its_inode(StructReader& reader, const MappedFileLayout& layout) const;
  bool operator==(const OpenFile&) const = default;
};

// Two ExecutableVmas that are equal have the same code.
struct ExecutableVma {
  AddressRange range;
  uint64_t file_offset = 0;
  std::optional<OpenFile> file;

  bool operator==(const ExecutableVma&) const = default;
};

// One mm_struct.
struct GuestMm {
  // The same for all that map one file, in any process. Zero for code that no file or vdso holds.
  uint64_t file_number_of(const ExecutableVma& vma) const;

  GuestVirtual address;
  uint64_t id = 0;  // context.ctx_id, which the kernel never uses again
  PageTables tables;
  uint64_t code_pages = 0;
  uint64_t vdso = 0;
  GuestVirtual vdso_image;
  GuestVirtual task;  // the one that was sampled
};

class VmaReader {
 public:
  struct Vma {
    AddressRange range;
    bool is_code = false;
    uint64_t file_offset = 0;
    GuestVirtual file;
  };

  VmaReader(StructReader& reader, const ProgramLayout& layout, const GuestMm& mm)
      : reader_(reader), layout_(layout), mm_(mm) {}

  // These four give nothing also when the VMA or file cannot be read, or is being changed.
  std::optional<Vma> vma_at(uint64_t address);
  // The first VMA that ends above `address`.
  std::optional<Vma> vma_from(uint64_t address);
  std::optional<ExecutableVma> code_of(const Vma& vma);
  std::optional<OpenFile> open_file(GuestVirtual file);

 private:
  // What a maple tree has for all addresses from some one to `last`.
  struct Stretch {
    GuestVirtual vma;
    uint64_t last = UINT64_MAX;
  };

  GuestVirtual search_red_black_tree(uint64_t address);
  Stretch search_maple_tree(uint64_t address);
  std::optional<Vma> read_vma(GuestVirtual object, uint64_t address);

  StructReader& reader_;
  const ProgramLayout& layout_;
  const GuestMm& mm_;
};

}  // namespace kvmprof::guest
