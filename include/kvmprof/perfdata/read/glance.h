#pragma once

#include <cstdint>

namespace kvmprof::perfdata {

// What a file's first bytes say. An unfinished recording is being written, or its writer was
// killed.
enum class Glance : uint8_t { NoRecording, Recording, Unfinished };

Glance glance_at(int fd);

}  // namespace kvmprof::perfdata
