#include "samples/unnamed_samples.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::analysis {
namespace {

constexpr double kNoteworthyPercent = 1;

struct Cause {
  std::string_view where;
  std::string_view remedy;

  auto operator<=>(const Cause&) const = default;
};

Cause cause_in_guest_program(const resolve::Dso& dso) {
  if (dso.kind() == resolve::Dso::Kind::Jit || dso.kind() == resolve::Dso::Kind::Ksymbol)
    return {"code that guests generated", "no file has its names"};
  if (dso.binary()) {
    return {"guest programs without symbols",
            "put their debug files under --guestroot, or on this host"};
  }
  if (!dso.description().path->starts_with('/')) {
    return {"code that guest kernels map into programs",
            "install the debug package of that kernel on this host"};
  }
  return {"guest programs whose files were not found",
          "pass a copy or mount of the guest's file system as --guestroot VM=DIR"};
}

Cause cause_of(const resolve::Frame& frame) {
  if (frame.dso && frame.dso->description().in_guest_program) {
    return cause_in_guest_program(*frame.dso);
  }
  if (perfdata::is_guest(frame.mode) &&
      !(frame.dso && frame.dso->kind() == resolve::Dso::Kind::File)) {
    if (frame.mode == perfdata::CpuMode::GuestUser) {
      return {"guest programs",
              "their maps are not recorded; that takes --vm with -g or --guest-tasks"};
    }
    return {"guest kernels",
            "record with --vm, or pass --guestkallsyms, or --guest-code for a guest with no OS"};
  }
  if (!frame.dso) return {"no recorded map", "its record may have been lost"};
  switch (frame.dso->kind()) {
    case resolve::Dso::Kind::Kernel:
    case resolve::Dso::Kind::Module:
      return {"the host's kernel", "pass --kallsyms or --vmlinux"};
    case resolve::Dso::Kind::Jit:
    case resolve::Dso::Kind::Ksymbol:
      return {"generated code", "have the runtime write /tmp/perf-PID.map"};
    default:
      return {"programs without symbols", "install their debug symbols"};
  }
}

}  // namespace

void note_unnamed(std::span<const uint64_t> samples_by_frame, const resolve::Stacks& stacks,
                  resolve::Symbolizer& symbolizer, Diagnostics& diagnostics) {
  std::map<Cause, std::map<std::string_view, uint64_t>> samples_by_cause_and_dso;
  for (size_t index = 0; index < samples_by_frame.size(); ++index) {
    if (samples_by_frame[index] == 0) continue;
    const auto frame = static_cast<resolve::FrameId>(index);
    const resolve::Function& function = symbolizer.function(symbolizer.site(frame).function);
    if (!function.symbol.empty()) continue;
    const std::string_view dso = function.dso ? std::string_view(*function.dso) : "";
    samples_by_cause_and_dso[cause_of(stacks.frames[frame])][dso] += samples_by_frame[index];
  }

  const uint64_t total = std::reduce(samples_by_frame.begin(), samples_by_frame.end());
  for (const auto& [cause, by_dso] : samples_by_cause_and_dso) {
    uint64_t samples = 0;
    for (const auto& [dso, count] : by_dso) samples += count;
    if (percent(samples, total) < kNoteworthyPercent) continue;
    const std::string_view worst =
        std::ranges::max_element(by_dso, {}, [](const auto& entry) { return entry.second; })->first;
    diagnostics.add("{:.1f}% of the samples have no name, in {}{}: {}", percent(samples, total),
                    cause.where, worst.empty() ? "" : fmt::format(" (most in {})", worst),
                    cause.remedy);
  }
}

}  // namespace kvmprof::analysis
