#pragma once

#include "kvmprof/cli/parse/options.h"
#include "kvmprof/http/front_settings.h"

namespace kvmprof::cli {

// Where `serve` listens, and whom it serves.
void declare_listening(Options& options, http::FrontSettings& settings);

}  // namespace kvmprof::cli
