// The input has a word on each line: a command's name and its arguments, which are parsed but not
// run. After any other first line come texts for -e.
#include "kvmprof/base/text.h"
#include "kvmprof/cli/command.h"
#include "kvmprof/events/syntax/event_syntax.h"

#include "options/common_options.h"
#include "target.h"

namespace kvmprof {
namespace {

void parse_options(const CommandInfo& info, const Arguments& arguments) {
  const std::unique_ptr<Command> command = info.make();
  Options options;
  command->declare(options);
  CommonOptions common;
  common.declare_for(info, options);
  insist(options.parse(arguments).size() <= arguments.size(), "operands are among the arguments");
}

void check_events(const std::vector<ChosenEvent>& events) {
  for (size_t index = 0; const ChosenEvent& event : events) {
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
  Arguments words;
  while (!text.empty()) words.emplace_back(take_until(text, '\n'));
  for (const CommandInfo& command : all_commands()) {
    if (command.name == name) return parse_options(command, words);
  }
  check_events(parse_events(words, {fake_root() + "/sys", fake_root() + "/tracing"}));
}

}  // namespace kvmprof
