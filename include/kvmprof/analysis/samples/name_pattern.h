#pragma once

#include <regex.h>

#include <string>
#include <string_view>

#include "kvmprof/base/error.h"

namespace kvmprof::analysis {

// An extended regular expression for the names of functions.
class NamePattern {
 public:
  // The error for a wrong pattern names `option`.
  NamePattern(std::string_view option, const std::string& pattern) {
    if (regcomp(&compiled_, pattern.c_str(), REG_EXTENDED | REG_NOSUB) != 0)
      fail_usage("{}: '{}' is not an extended regular expression", option, pattern);
  }
  NamePattern(const NamePattern&) = delete;
  NamePattern& operator=(const NamePattern&) = delete;
  ~NamePattern() { regfree(&compiled_); }

  bool matches(std::string_view name) const {
    return !name.empty() && regexec(&compiled_, std::string(name).c_str(), 0, nullptr, 0) == 0;
  }

 private:
  regex_t compiled_{};
};

}  // namespace kvmprof::analysis
