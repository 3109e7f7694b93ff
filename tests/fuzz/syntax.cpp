// The input has a word on each line: a command's name and its arguments, which are parsed but not
// run. After any other first line come texts for -e.
#include "kvmprof/base/text.h"
#include "kvmprof/cli/command.h"
#include "kvmprof/events/syntax/event_syntax.h"

#include "options/common_options.h"
#include "target.h"

namespace kvmprof {
namespace {

void parse_options(const cli::CommandInfo& info, const cli::Arguments& arguments) {
  const std::unique_ptr<cli::Command> command = info.make();
  cli::Options options;
  command->declare(options);
  cli::CommonOptions common;
  common.declare_for(info, options);
  insist(options.parse(arguments).size() <= arguments.size(), "operands are among the arguments");
}

void check_events(const std::vector<events::ChosenEvent>& events) {
  for (size_t index = 0; const events::ChosenEvent& event : events) {
    insist(!event.name.empty(), "an event has a name");
    insist(event.leader <= index && index < event.leader + events[event.leader].group_size,
           "an event lies in its leader's group");
    ++index;
  }
}

}  // namespace

void try_input(Bytes input) {
  // libpfm4 reads this once, and then answers as on a Skylake.
  setenv("LIBPFM_FORCE_PMU", "skl", 0);
  std::string_view text = as_text(input);
  text = take_until(text, '\0');
  // These would name files of this machine.
  if (text.find("file://") != std::string_view::npos) return;

  const std::string_view name = take_until(text, '\n');
  cli::Arguments words;
  while (!text.empty()) words.emplace_back(take_until(text, '\n'));
  for (const cli::CommandInfo& command : cli::all_commands()) {
    if (command.name == name) return parse_options(command, words);
  }
  check_events(events::parse_events(words, {fake_root() + "/sys", fake_root() + "/tracing"}));
}

}  // namespace kvmprof
