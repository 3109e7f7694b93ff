// `perf kvm`'s spelling of the other commands.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>

#include "kvmprof/base/os/file.h"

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

// Three letters of perf's word are enough.
const Subcommand* find_subcommand(std::span<const Subcommand> choices, std::string_view typed) {
  const auto found = std::ranges::find_if(choices, [&](const Subcommand& choice) {
    return typed.size() >= 3 && choice.name.starts_with(typed);
  });
  return found == choices.end() ? nullptr : &*found;
}

// Puts kvmprof's own word in place of perf's.
void translate(std::string_view command, std::span<const Subcommand> choices, Arguments& words,
               size_t index) {
  const std::string typed = index < words.size() ? words[index] : "";
  const Subcommand* const found = find_subcommand(choices, typed);
  if (found == nullptr) refuse_subcommand(command, typed, choice_names(choices));
  words[index] = found->value;
}

// Whether the word after `kvm stat` is an option or a program. Any other is taken for a slip.
bool begins_counting(std::string_view word) {
  if (word.empty() || find_subcommand(kStatSubcommands, word) != nullptr) return false;
  if (word.starts_with('-') || word.find('/') != std::string_view::npos) return true;
  const char* const path = std::getenv("PATH");
  return std::ranges::any_of(
      split(path != nullptr ? path : "/bin:/usr/bin", ':'),
      [&](std::string_view folder) { return path_exists(fmt::format("{}/{}", folder, word)); });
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
    options.flag("-v,--verbose", "give -v to the command that follows, unless that is stat",
                 verbose_);
  }

  int run(const Arguments& operands, Context& context) override {
    Arguments words = operands;
    translate("kvm", kSubcommands, words, 0);
    if (words[0] == "exits" && words.size() > 1 && begins_counting(words[1])) words[0] = "stat";
    if (words[0] == "exits") translate("kvm stat", kStatSubcommands, words, 1);
    if (!spelling_.host && !spelling_.guest) fail_usage("--no-guest needs --host");
    spelling_.names_file = !file_.empty();
    if (spelling_.names_file && (words[0] == "top" || (words[0] == "exits" && words[1] == "live")))
      context.messages.note("'{}' is ignored, since a live view has no file", file_);
    if (spelling_.names_file && words[0] == "stat")
      context.messages.note("'{}' is ignored, since counts go to the -o after 'stat'", file_);
    if (verbose_ && words[0] != "exits" && words[0] != "stat")
      words.insert(words.begin() + 1, "-v");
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
  bool verbose_ = false;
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
        "kvmprof kvm stat report --event ioport\n"
        "kvmprof kvm stat -e cycles,instructions -p 1234 -- sleep 1",
    .guest_options = GuestOptions::Offered::KernelsAndRoots,
    .make = make_command<KvmCommand>,
};

}  // namespace kvmprof::cli
