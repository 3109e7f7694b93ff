#include "kvmprof/guest/files/whole_excerpt.h"

#include "kvmprof/base/os/file.h"

#include "files/code_copier.h"
#include "files/elf_excerpt.h"

namespace kvmprof::guest {

std::optional<ByteBuffer> excerpt_of_whole_file(int fd) {
  uint64_t allowance = CodeCopier::kMaxReadPerFile;
  bool is_cut = false;
  auto excerpt = ElfExcerpt::make([&](AddressRange range) {
    FilePart part;
    is_cut |= range.size() > allowance;
    if (is_cut) return part;
    allowance -= range.size();
    part.bytes.resize(range.size());
    extend_ranges(part.runs, {0, read_fully_at(fd, part.bytes, range.start).value_or(0)});
    return part;
  });
  if (!excerpt || is_cut) return std::nullopt;
  return std::move(excerpt->image);
}

}  // namespace kvmprof::guest
