#pragma once

#include <functional>
#include <map>
#include <set>

#include "kvmprof/perfdata/extensions/extension.h"

namespace kvmprof::record {

// Of the names of the host's generated code, those that the next file of a series may need.
class LivingJitNames {
 public:
  void add(const perfdata::JitNames& names);
  // No sample is still to come from before `settled`.
  void forget_unused(uint64_t settled, const std::function<bool(int32_t)>& is_alive);
  void encode(ByteBuffer& out) const;

 private:
  struct Source {
    perfdata::JitNames names;
    size_t size_when_tidied = 0;
  };
  // The pid, the time of the process, and whether the names are a dump's.
  using Key = std::tuple<int32_t, uint64_t, bool>;

  static void tidy(Source& source, uint64_t settled, const std::set<uint64_t>& forks);

  std::map<Key, Source> sources_;
};

}  // namespace kvmprof::record
