#pragma once

#include <string>
#include <string_view>
#include <variant>

#include <fmt/core.h>

#include "kvmprof/base/diagnostics.h"

namespace kvmprof {

// A sink that hands `hear` each diagnostic as "[SUBJECT: ]COUNTER FACT FACT".
inline Diagnostics::Sink as_lines(std::function<void(std::string_view)> hear) {
  return [hear = std::move(hear)](const Diagnostic& diagnostic) {
    std::string line = diagnostic.subject.empty() ? "" : diagnostic.subject + ": ";
    line += diagnostic.counter;
    for (const Fact& fact : diagnostic.facts) {
      std::visit([&](const auto& value) { line += fmt::format(" {}", value); }, fact);
    }
    hear(line);
  };
}

}  // namespace kvmprof
