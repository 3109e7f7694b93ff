#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_naming() {}

}  // namespace kvmprof::cli
