#pragma once

#include "files/file_part.h"

namespace kvmprof::guest {

// A valid .eh_frame with the entries of `frames` that are whole, each at its old position. After a
// hole they are found through `search_table`, the .eh_frame_hdr that lies `distance` bytes after
// it.
ByteBuffer mend_eh_frame(const FilePart& frames, const FilePart& search_table, uint64_t distance);

}  // namespace kvmprof::guest
