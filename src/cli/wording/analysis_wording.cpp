#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_analysis() {}

}  // namespace kvmprof::cli
