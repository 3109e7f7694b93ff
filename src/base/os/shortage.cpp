#include "kvmprof/base/os/shortage.h"

#include <atomic>

namespace kvmprof::inline base {
namespace {

std::atomic<int>& shortage_of_process() {
  static constinit std::atomic<int> code = 0;
  return code;
}

}  // namespace

void remember_shortage(int code) {
  if (code == EMFILE || code == ENFILE || code == ENOMEM) shortage_of_process() = code;
}

int remembered_shortage() { return shortage_of_process(); }

}  // namespace kvmprof::inline base
