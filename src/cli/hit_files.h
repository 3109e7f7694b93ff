#pragma once

#include <vector>

#include "kvmprof/resolve/sample_sink.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::cli {

// Runs the stream for what it learns.
void read_through(resolve::SampleStream& stream);

// Runs the stream, and gives each file that a frame fell in. Their build ids come from wherever
// the recording has them: table, maps or extensions.
std::vector<const resolve::Dso*> find_hit_files(resolve::SampleStream& stream);

}  // namespace kvmprof::cli
