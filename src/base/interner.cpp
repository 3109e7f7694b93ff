#include "kvmprof/base/interner.h"

namespace kvmprof::inline base {

Name NamePool::intern(std::string_view text) {
  const size_t index = texts_.intern({storage_.emplace_back(text)});
  if (index + 1 < storage_.size()) storage_.pop_back();
  return &storage_[index];
}

}  // namespace kvmprof::inline base
