#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/perfdata/extensions/extension.h"

namespace kvmprof::probe {

// What the watcher saw in one poll of its guest. Code that it told of earlier, and that is not in
// `gone`, was still there at `started`.
struct WatchReport {
  static constexpr uint64_t kForever = UINT64_MAX;

  uint64_t started = 0;  // kForever when no report will follow
  uint64_t finished = 0;
  std::vector<AddressRange> gone;
  // A kernel comes ahead of its modules. The symbols are as in a GuestSymbolTable.
  std::vector<perfdata::GuestCode> came;
  std::string stack_method;  // empty unless it changed
  bool rests =
      false;  // the VM is quiet, so the next poll waits for a sample that is later than this one
  // The time of the oldest sample whose files or code are still to be sent.
  std::optional<uint64_t> owes_from;
};

ByteBuffer encode_watch_report(const WatchReport& report);
std::optional<WatchReport> decode_watch_report(Bytes bytes);

}  // namespace kvmprof::probe
