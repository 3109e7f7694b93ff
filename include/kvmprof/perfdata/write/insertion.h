#pragma once

#include <string>

#include "kvmprof/base/bytes.h"

namespace kvmprof::perfdata {

// Replaces a file that Writer has finished by one that has these records after FINISHED_INIT, ahead
// of all samples and of the compressed stream. After a failure the file is as it was.
void insert_after_init(const std::string& path, Bytes records);

}  // namespace kvmprof::perfdata
