#pragma once

#include "kvmprof/base/os/file.h"

namespace kvmprof::inline base {

// An empty file that goes with its last descriptor, however the program ends. It is in the folder
// for temporary files, or in memory when that takes none.
UniqueFd make_nameless_file();

}  // namespace kvmprof::inline base
