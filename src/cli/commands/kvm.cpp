// `perf kvm`'s spelling of the other commands.
#include <array>
#include <span>

#include "commands.h"
#include "messages.h"
#include "parse/suggestion.h"

namespace kvmprof::cli {
namespace {

using Subcommand = Choice<std::string_view>;

constexpr auto kSubcommands = std::to_array<Subcommand>({
    {"record", "record"},
    {"report", "report"},
    {"top", "top"},
    {"diff", "diff"},
    {"buildid-list", "buildid-list"},
    {"stat", "exits"},
});

constexpr auto kStatSubcommands =
    std::to_array<Subcommand>({{"record", "record"}, {"report", "report"}, {"live", "live"}});

// Puts kvmprof's own word in place of perf's, of which three letters are enough.
void translate(std::string_view command, std::span<const Subcommand> choices, Arguments& words,
               size_t index) {
  const std::string typed = index < words.size() ? words[index] : "";
  for (const auto& [name, own_name] : choices) {
    if (typed.size() < 3 || !name.starts_with(typed)) continue;
    words[index] = own_name;
    return;
  }
  refuse_subcommand(command, typed, choice_names(choices));
}

class KvmCommand : public Command {
 public:
  void declare(Options& options) override {
    options.stop_at_first_operand();
    options.flag("--host", "take the host's samples too", spelling_.host);
    options.flag("--guest", "take the guests' samples (the default)", spelling_.guest);
    options.value("-i,--input", kFileValue, "the recording to read", file_);
    options.value("-o,--output", kFileValue, "the recording to write", file_);
    options.sets_the_same_as("--input");
  }

  int run(const Arguments& operands, Context& context) override {
    Arguments words = operands;
    translate("kvm", kSubcommands, words, 0);
    if (words[0] == "exits") translate("kvm stat", kStatSubcommands, words, 1);
    if (!spelling_.host && !spelling_.guest) fail_usage("--no-guest needs --host");
    spelling_.names_file = !file_.empty();
    if (spelling_.names_file && (words[0] == "top" || (words[0] == "exits" && words[1] == "live")))
      context.messages.note("'{}' is ignored, since a live view has no file", file_);
    context.kvm = spelling_;
    context.default_file = !file_.empty()     ? file_
                           : !spelling_.host  ? "perf.data.guest"
                           : !spelling_.guest ? "perf.data.host"
                                              : "perf.data.kvm";
    return dispatch(words, context);
  }

 private:
  KvmSpelling spelling_;
  std::string file_;
};

}  // namespace

const CommandInfo kKvmCommand = {
    .name = "kvm",
    .operands = "record|report|top|diff|buildid-list|stat [ARGUMENTS]",
    .subcommands = kSubcommands,
    .summary = "Run a command in the spelling of 'perf kvm', with its file names and columns",
    .examples =
        "kvmprof kvm --guestkallsyms kallsyms record -a -- sleep 1\n"
        "kvmprof kvm report\n"
        "kvmprof kvm stat report --event ioport",
    .guest_options = GuestOptions::Offered::KernelsAndRoots,
    .make = make_command<KvmCommand>,
};

}  // namespace kvmprof::cli
