#pragma once

#include <cerrno>
#include <string>
#include <string_view>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/symbols/find/build_id_cache.h"

namespace kvmprof::record {

// A recording's use of the build-id cache. What cannot be stored gets a note and stops nothing.
class BuildIdCacheWriter {
 public:
  BuildIdCacheWriter(const std::string& directory, Diagnostics& diagnostics)
      : directory_(directory), cache_(directory), diagnostics_(diagnostics) {}
  BuildIdCacheWriter(const BuildIdCacheWriter&) = delete;
  BuildIdCacheWriter& operator=(const BuildIdCacheWriter&) = delete;
  ~BuildIdCacheWriter() { wait_for_copier(); }

  const symbols::BuildIdCache& cache() const { return cache_; }
  bool has(const BuildId& id, symbols::CachedFile kind) const { return !!cache_.open(id, kind); }

  // `source` is a descriptor or bytes.
  void store(const BuildId& id, symbols::CachedFile kind, std::string_view name, auto source) {
    if (id == being_copied_) wait_for_copier();
    if (!cache_.store(id, kind, name, source)) note_failure(errno);
  }

  // Has a child process store a program; one at a time. A failure shows only in a later store(),
  // which otherwise finds nothing left to do.
  void store_in_background(const BuildId& id, std::string_view name, int fd);
  bool is_busy() const { return copier_ > 0; }
  // True once for each child, when it has ended.
  bool reap_copier();

  // For the very end. A cache that may not be written is somebody's choice; a full one is a fault.
  void fail_if_full() const;

 private:
  void note_failure(int code);
  void wait_for_copier();

  std::string directory_;
  symbols::BuildIdCache cache_;
  Diagnostics& diagnostics_;
  int copier_ = -1;  // a pid
  BuildId being_copied_;
  int lack_of_room_ = 0;  // an errno
};

}  // namespace kvmprof::record
