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
  std::vector<perfdata::GuestCode> came;  // a kernel comes ahead of its modules
  std::string stack_method;               // empty unless it changed
};

ByteBuffer encode_watch_report(const WatchReport& report);
std::optional<WatchReport> decode_watch_report(Bytes bytes);

}  // namespace kvmprof::probe
