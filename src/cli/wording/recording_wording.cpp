#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_recording() {}

}  // namespace kvmprof::cli
