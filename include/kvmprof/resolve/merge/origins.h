// Which recording a sample came from, as far as that can tell rows apart.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "kvmprof/base/interner.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::resolve {

// All of a recording's labels. Like the host's name they are printable.
struct LabelSet {
  std::string text;                                 // "KEY=VALUE,KEY=VALUE" by rising key
  std::map<std::string, Name, std::less<>> values;  // by key

  Name value_of(std::string_view key) const {
    const auto found = values.find(key);
    return found == values.end() ? nullptr : found->second;
  }
};

struct Origin {
  Name host = nullptr;               // none when the recording does not tell
  uint32_t host_number = 0;          // hosts count up from zero in order of first appearance
  const LabelSet* labels = nullptr;  // none without any
};

// Owns origins. Equal ones are one object, and so are their equal parts.
class Origins {
 public:
  const Origin* of(const perfdata::Metadata& metadata);
  const Origin* import(const Origin& origin);

 private:
  using Texts = std::map<std::string, std::string>;

  const Origin* intern(const std::string& host, const Texts& labels);
  const LabelSet* intern(const Texts& labels);

  NamePool names_;
  std::map<std::string, uint32_t> host_numbers_;
  std::map<Texts, LabelSet> label_sets_;
  std::map<std::pair<uint32_t, const LabelSet*>, Origin> origins_;
};

}  // namespace kvmprof::resolve
