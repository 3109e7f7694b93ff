#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

#include "kvmprof/symbols/find/build_id_cache.h"

#include "files/mapped_files.h"

namespace kvmprof::record {

// A recording's use of the build-id cache. What cannot be stored gets a note and stops nothing.
//
// One thread, started at the first need, copies queued programs so that a SIGKILL leaves them their
// names. The thread works on copies of the MappedFiles and reports nothing: every program goes
// through store() in the end, which meets the same failure or finds nothing left to do.
class BuildIdCacheWriter {
 public:
  BuildIdCacheWriter(const std::string& directory, Diagnostics& diagnostics)
      : directory_(directory), cache_(directory), diagnostics_(diagnostics) {}
  ~BuildIdCacheWriter();

  const symbols::BuildIdCache& cache() const { return cache_; }
  bool has(const BuildId& id, symbols::CachedFile kind) const { return !!cache_.open(id, kind); }

  void store(const BuildId& id, symbols::CachedFile kind, std::string_view name, Bytes contents);
  // Marks the file as saved, whatever comes of it.
  void store(MappedFile& file);
  // Does nothing if no thread can start.
  void store_in_background(const MappedFile& file, bool is_urgent);
  // Whether the thread has yet to finish such a file.
  bool is_copying(const std::function<bool(const MappedFile&)>& matches);

  // For the very end. A cache that may not be written is somebody's choice; a full one is a fault.
  void fail_if_full() const;

 private:
  void copy_queued_files();
  bool copy(const MappedFile& file, int fd);
  bool is_out_of_time();
  void note_failure(int code);

  std::string directory_;
  symbols::BuildIdCache cache_;
  Diagnostics& diagnostics_;
  int lack_of_room_ = 0;                // an errno
  std::atomic<uint64_t> deadline_ = 0;  // set by the first copy after a request to stop

  std::mutex mutex_;  // for the next three
  std::deque<MappedFile> queue_;
  std::optional<MappedFile> being_copied_;
  std::atomic<bool> must_stop_ = false;
  std::condition_variable changed_;
  std::jthread copier_;
};

}  // namespace kvmprof::record
