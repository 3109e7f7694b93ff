#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_probing() {}

}  // namespace kvmprof::cli
