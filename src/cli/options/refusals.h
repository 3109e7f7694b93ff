// What perf has and kvmprof will not, each with its reason and what to use. docs/from-perf.md lists
// the same, and a test holds it to that.
#pragma once

#include <string>
#include <string_view>

#include "kvmprof/cli/parse/options.h"

namespace kvmprof::cli {

// `command` is empty for the options that come before any.
void declare_refusals(std::string_view command, Options& options);

// Lines to follow "there is no command"; empty unless `name` is one of perf's.
std::string explain_missing_command(std::string_view name);

}  // namespace kvmprof::cli
