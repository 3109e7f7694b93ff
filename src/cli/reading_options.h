#pragma once

#include <string>

#include "kvmprof/analysis/filter.h"
#include "kvmprof/cli/command.h"
#include "kvmprof/resolve/session.h"

namespace kvmprof {

// What the commands that read samples have in common: the file, its symbols, and filters.
struct ReadingOptions {
  ReadingOptions();

  void declare(Options& options);
  // Adds what the words before the command say.
  void complete(const Context& context);

  std::string input;
  SessionSettings session;
  FilterSettings filter;
};

}  // namespace kvmprof
