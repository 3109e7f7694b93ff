#include "kvmprof/kvm/ram/kcore.h"

#include <gelf.h>

#include "kvmprof/base/error.h"

namespace kvmprof::kvm {

Kcore::Kcore(const std::string& path) : file_(open_regular_file(path)) {
  if (!file_) fail_errno("cannot open {}", path);
  elf_version(EV_CURRENT);
  const CHandle<Elf, elf_end> elf(elf_begin(file_.get(), ELF_C_READ, nullptr));
  GElf_Phdr segment;
  for (int index = 0; gelf_getphdr(elf.get(), index, &segment) != nullptr; ++index) {
    if (segment.p_type != PT_LOAD) continue;
    const auto [start, end] = range_of(segment.p_vaddr, segment.p_filesz);
    segments_.push_back({{HostAddress(start), HostAddress(end)}, segment.p_offset});
  }
  if (segments_.empty()) fail("{} shows no memory", path);
}

uint64_t Kcore::value(HostAddress object, guest::KernelField field) const {
  return ByteReader(copy(object + field.offset, field.size)).word(field.size);
}

ByteBuffer Kcore::copy(HostAddress start, size_t size) const {
  ByteBuffer bytes(size);
  for (const auto& [range, file_offset] : segments_) {
    if (!range.contains(start)) continue;
    read_fully_at(file_.get(), bytes, file_offset + (start - range.start));
    break;
  }
  return bytes;
}

}  // namespace kvmprof::kvm
