#include "options/guest_unwind_option.h"

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::cli {
namespace {

guest::GuestUnwind guest_unwind_value(std::string_view text) {
  using enum guest::GuestUnwind;
  for (const guest::GuestUnwind method : {Auto, Orc, FramePointers, Scan}) {
    if (text == guest::guest_unwind_name(method)) return method;
  }
  fail_usage("expected auto, orc, fp or scan, not '{}'", printable(text));
}

}  // namespace

void declare_guest_unwind(Options& options, guest::GuestUnwind& choice) {
  options.value("--guest-unwind", "auto|orc|fp|scan", "how to walk a guest's kernel stacks",
                [&choice](std::string_view text) { choice = guest_unwind_value(text); });
}

}  // namespace kvmprof::cli
