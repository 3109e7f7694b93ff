// The one use of CLI11, behind plain types: its headers take long to compile.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace kvmprof::cli {

struct Cli11Option {
  bool takes_value = false;
  std::function<void(const std::string& value)> apply;
};
using Cli11Options = std::map<std::string, Cli11Option>;  // by name, such as "-F" or "--freq"

// Calls the handlers in the order of `words`, which hold only these options and their values.
// False if the last option lacks its value.
bool parse_with_cli11(const Cli11Options& options, const std::vector<std::string>& words);

}  // namespace kvmprof::cli
