#include "why/next_command.h"

#include <absl/strings/str_replace.h>
#include <fmt/core.h>

#include "kvmprof/base/overloaded.h"
#include "kvmprof/base/text.h"

namespace kvmprof::output {
namespace {

bool is_plain_word(std::string_view word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("._-/+").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  return !word.empty() && word.front() != '-' && std::ranges::all_of(word, is_plain);
}

std::string shell_word(const std::string& word) {
  if (is_plain_word(word)) return word;
  return "'" + absl::StrReplaceAll(printable(word), {{"'", "'\\''"}}) + "'";
}

}  // namespace

std::string next_command(const analysis::Cause& cause, const analysis::Diagnosis& diagnosis,
                         const std::string& recording) {
  using analysis::Cause;
  const bool is_live = recording.empty();
  const bool goes_by_name = is_plain_word(diagnosis.vm) && diagnosis.vm != "all";
  const std::string vm = goes_by_name ? diagnosis.vm : std::to_string(diagnosis.vmm);
  const std::string times = diagnosis.times.empty() ? "" : " --time " + shell_word(diagnosis.times);
  const auto reading = [&](std::string_view kept, std::string_view of, std::string_view options) {
    return fmt::format("kvmprof {} -i {} {} {} {}{}", kept, shell_word(recording), of, vm, options,
                       times);
  };
  const auto watching = [&](std::string_view live, std::string_view options) {
    return fmt::format("kvmprof {} --vm {} {}", live, vm, options);
  };
  const auto command = [&](std::string_view live, std::string_view kept, std::string_view options) {
    return is_live ? watching(live, options) : reading(kept, "--vm", options);
  };
  const auto exits = [&](std::string_view options) {
    return diagnosis.lacks(analysis::Unmeasured::Exits)
               ? watching("exits live", options)
               : command("exits live", "exits report", options);
  };
  const auto for_code = [&](const Cause::Code& code) {
    const std::string pid = code.pid >= 0 ? fmt::format(" --guest-pid {}", code.pid) : "";
    return command("top", "report", (is_live ? "-g" : "--sort comm,symbol") + pid);
  };
  const auto for_wait = [&](const Cause::Wait& wait) {
    const bool is_one = wait.tasks == 1;
    if (is_live) {
      return fmt::format("kvmprof guest stacks {} --state {}{}", vm, wait.state,
                         is_one ? fmt::format(" --pid {}", wait.pid) : "");
    }
    return command("", "report",
                   fmt::format("--guest-state {}{}", wait.state,
                               is_one ? fmt::format(" --guest-pid {}", wait.pid) : ""));
  };
  return std::visit(
      Overloaded{
          [&](const Cause::Steal&) { return exits("--steal"); },
          [&](const Cause::Quota&) { return exits("--steal"); },
          [&](const Cause::Exits&) { return exits("--sort reason,device,sym --split -k total"); },
          [&](const Cause::Memory&) { return exits("--sort reason,sym -k total"); },
          [&](const Cause::Absence&) {
            return is_live ? fmt::format("kvmprof top --vm {} --off-cpu", vm)
                           : exits("--sort vcpu,reason --split -k total");
          },
          [&](const Cause::Host&) {
            return reading("report", "--owner", "--side host-kernel,vmm --sort side,symbol");
          },
          for_code, for_wait},
      cause.what);
}

}  // namespace kvmprof::output
