#include "cache_filler.h"

#include "kvmprof/base/error.h"

namespace kvmprof {

void CacheFiller::note_failure(int code) {
  if (code == ENOSPC || code == EDQUOT || code == EFBIG) lack_of_room_ = code;
  notes_.add("cannot fill the build-id cache: {}; choose another with --buildid-dir, or use -N",
             errno_text(code));
}

void CacheFiller::fail_if_full() const {
  if (lack_of_room_ == 0) return;
  fail("the recording is whole, but some of its programs or symbols are not in {}: {}", directory_,
       errno_text(lack_of_room_));
}

}  // namespace kvmprof
