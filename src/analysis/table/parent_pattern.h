#pragma once

#include <regex.h>

#include <string>
#include <string_view>

#include "kvmprof/base/error.h"

namespace kvmprof::analysis {

// The extended regular expression of --parent.
class ParentPattern {
 public:
  explicit ParentPattern(const std::string& pattern) {
    if (regcomp(&compiled_, pattern.c_str(), REG_EXTENDED | REG_NOSUB) != 0) {
      fail_usage("--parent: '{}' is not an extended regular expression", pattern);
    }
  }
  ParentPattern(const ParentPattern&) = delete;
  ParentPattern& operator=(const ParentPattern&) = delete;
  ~ParentPattern() { regfree(&compiled_); }

  bool matches(std::string_view name) const {
    return !name.empty() && regexec(&compiled_, std::string(name).c_str(), 0, nullptr, 0) == 0;
  }

 private:
  regex_t compiled_{};
};

}  // namespace kvmprof::analysis
