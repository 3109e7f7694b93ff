#include "kvmprof/perfdata/read/glance.h"

#include <array>

#include "kvmprof/base/os/file.h"

#include "header/file_header.h"

namespace kvmprof::perfdata {

Glance glance_at(int fd) {
  std::array<std::byte, kFileHeaderSize> buffer{};
  const Bytes start = Bytes(buffer).first(read_fully_at(fd, buffer, 0).value_or(0));
  const bool little = ByteReader(start, std::endian::little).u64() == kFileMagic;
  const ByteReader header(start, little ? std::endian::little : std::endian::big);
  const auto field = [&](size_t offset) { return header.at(offset).u64(); };
  if (field(offsetof(FileHeader, magic)) != kFileMagic) return Glance::NoRecording;
  if (field(offsetof(FileHeader, size)) == kPipeHeaderSize) return Glance::Recording;
  const bool is_unfinished = field(offsetof(FileHeader, data_size)) == 0 ||
                             field(offsetof(FileHeader, event_types_offset)) == kUnfinishedMark;
  return is_unfinished ? Glance::Unfinished : Glance::Recording;
}

}  // namespace kvmprof::perfdata
