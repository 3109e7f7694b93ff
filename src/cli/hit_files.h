#pragma once

#include <vector>

#include "kvmprof/resolve/session.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::cli {

// Runs the session for what it learns.
void read_through(resolve::Session& session);

// Runs the session, and gives each file that a frame fell in. Their build ids come from wherever
// the recording has them: table, maps or extensions.
std::vector<const resolve::Dso*> find_hit_files(resolve::Session& session);

}  // namespace kvmprof::cli
