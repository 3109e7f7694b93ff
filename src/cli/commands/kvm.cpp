// `perf kvm`'s spelling of the other commands.
#include <algorithm>
#include <array>
#include <span>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "commands.h"
#include "options/symbol_options.h"
#include "parse/suggestion.h"

namespace kvmprof::cli {
namespace {

struct Subcommand {
  std::string_view name;
  bool takes_guest_options;
};

constexpr auto kSubcommands = std::to_array<Subcommand>({
    {"record", true},
    {"report", true},
    {"top", true},
    {"diff", true},
    {"buildid-list", false},
    {"stat", true},
});

constexpr auto kStatSubcommands =
    std::to_array<Subcommand>({{"record", true}, {"report", true}, {"live", true}});

// Takes its name off the operands.
const Subcommand& take_subcommand(std::string_view command, std::span<const Subcommand> choices,
                                  std::span<const std::string>& operands) {
  std::vector<std::string> names;
  for (const Subcommand& subcommand : choices) {
    // As in perf, three letters are enough.
    if (!operands.empty() && operands[0].size() >= 3 && subcommand.name.starts_with(operands[0])) {
      operands = operands.subspan(1);
      return subcommand;
    }
    names.emplace_back(subcommand.name);
  }
  fail_usage("'{}' takes one of: {}{}", command, join(names, ", "),
             operands.empty() ? "" : suggestion_for(operands[0], names));
}

class KvmCommand : public Command {
 public:
  void declare(Options& options) override {
    options.stop_at_first_operand();
    options.flag("--host", "take the host's samples too", spelling_.host);
    options.flag("--guest", "take the guests' samples (the default)", spelling_.guest);
    options.value("-i,--input", "FILE", "the recording to read", file_);
    options.value("-o,--output", "FILE", "the recording to write", file_);
    declare_guest_options(options, files_, guest_code_);
    declare_guest_roots(options, files_);
  }

  int run(const Arguments& operands, Context& context) override {
    std::span<const std::string> rest = operands;
    const Subcommand& subcommand = take_subcommand("kvm", kSubcommands, rest);
    if (!spelling_.host && !spelling_.guest) fail_usage("--no-guest needs --host");
    context.kvm = spelling_;
    context.default_file = !file_.empty()     ? file_
                           : !spelling_.host  ? "perf.data.guest"
                           : !spelling_.guest ? "perf.data.host"
                                              : "perf.data.kvm";
    Arguments words = {std::string(subcommand.name)};
    if (subcommand.name == "stat") {
      words = {"exits", std::string(take_subcommand("kvm stat", kStatSubcommands, rest).name)};
    }
    if (subcommand.takes_guest_options) pass_guest_options(words);
    words.insert(words.end(), rest.begin(), rest.end());
    return dispatch(words, context);
  }

 private:
  void pass_guest_options(Arguments& words) const {
    for (const auto& file : files_.guest_kallsyms) words.push_back("--guestkallsyms=" + file);
    for (const auto& file : files_.guest_modules) words.push_back("--guestmodules=" + file);
    for (const auto& file : files_.guest_vmlinux) words.push_back("--guestvmlinux=" + file);
    if (!files_.guest_mount.empty()) words.push_back("--guestmount=" + files_.guest_mount);
    for (const auto& root : files_.guest_roots) words.push_back("--guestroot=" + root);
    if (guest_code_) words.emplace_back("--guest-code");
  }

  KvmSpelling spelling_;
  std::string file_;
  ksyms::KernelFiles files_;
  bool guest_code_ = false;
};

}  // namespace

const CommandInfo kKvmCommand = {
    .name = "kvm",
    .operands = "record|report|top|diff|buildid-list|stat [ARGUMENTS]",
    .summary = "Run a command in the spelling of 'perf kvm', with its file names and columns",
    .examples =
        "kvmprof kvm --guestkallsyms kallsyms record -a -- sleep 1\n"
        "kvmprof kvm report\n"
        "kvmprof kvm stat report --event ioport",
    .make = make_command<KvmCommand>,
};

}  // namespace kvmprof::cli
