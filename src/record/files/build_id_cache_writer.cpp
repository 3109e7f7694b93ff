#include "files/build_id_cache_writer.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <tuple>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/probe/client/probe_isolation.h"

namespace kvmprof::record {

// A thread would not do, since the recorder forks its probes.
void BuildIdCacheWriter::store_in_background(const BuildId& id, std::string_view name, int fd) {
  being_copied_ = id;
  copier_ = probe::fork_isolated(fd, [&] {
    prctl(PR_SET_NAME, "kvmprof-cache");
    std::ignore = cache_.store(id, symbols::CachedFile::Elf, name, fd);
  });
}

bool BuildIdCacheWriter::reap_copier() {
  if (!is_busy() || waitpid(copier_, nullptr, WNOHANG) == 0) return false;
  copier_ = -1;
  return true;
}

void BuildIdCacheWriter::wait_for_copier() {
  if (is_busy()) waitpid(std::exchange(copier_, -1), nullptr, 0);
}

void BuildIdCacheWriter::note_failure(int code) {
  if (code == ENOSPC || code == EDQUOT || code == EFBIG) lack_of_room_ = code;
  diagnostics_.add(
      "cannot fill the build-id cache: {}; choose another with --buildid-dir, or use -N",
      errno_text(code));
}

void BuildIdCacheWriter::fail_if_full() const {
  if (lack_of_room_ == 0) return;
  fail("the recording is whole, but some of its programs or symbols are not in {}: {}", directory_,
       errno_text(lack_of_room_));
}

}  // namespace kvmprof::record
