// Which recording a sample came from, as far as that can tell rows apart.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "kvmprof/base/interner.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::resolve {

// All names are printable.
struct Origin {
  Name host = nullptr;    // none when the recording does not tell
  Name labels = nullptr;  // "KEY=VALUE,KEY=VALUE" by rising key; none without any
  std::map<std::string, Name, std::less<>> values;  // by key

  Name value_of(std::string_view key) const {
    const auto found = values.find(key);
    return found == values.end() ? nullptr : found->second;
  }
};

// Owns origins. Equal ones are one object, and so are equal names in them.
class Origins {
 public:
  const Origin* of(const perfdata::Metadata& metadata);
  const Origin* import(const Origin& origin);

 private:
  using Texts = std::map<std::string, std::string>;

  const Origin* intern(const std::string& host, const Texts& labels);

  NamePool names_;
  std::map<std::pair<std::string, Texts>, Origin> origins_;
};

}  // namespace kvmprof::resolve
