// Reads files from a guest's page cache, while the guest runs on.
#pragma once

#include "files/file_part.h"
#include "kernel/struct_reader.h"
#include "tasks/task_layout.h"

namespace kvmprof::guest {

// Where page `index` of the address_space `mapping` lies. Nothing when it is not cached, or not yet
// read from its disk. The page may be taken away at any time, so ask again after reading it.
std::optional<GuestPhysical> find_cached_page(StructReader& reader, const MappedFileLayout& layout,
                                              GuestVirtual mapping, uint64_t index);

// The caller vouches for the inode.
FilePart read_cached_file(const LinuxKernel& kernel, const MappedFileLayout& layout,
                          GuestVirtual inode, AddressRange offsets);

}  // namespace kvmprof::guest
