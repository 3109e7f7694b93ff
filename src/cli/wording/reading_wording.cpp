#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_reading() {}

}  // namespace kvmprof::cli
