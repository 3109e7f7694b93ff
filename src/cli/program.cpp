// From the command line to a command, and from its failure to an exit status.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "kvmprof/base/error.h"
#include "kvmprof/base/file.h"
#include "kvmprof/base/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/cli/command.h"

#include "help.h"
#include "messages.h"

namespace kvmprof {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

std::string default_buildid_dir() {
  if (const char* const folder = std::getenv("PERF_BUILDID_DIR")) return folder;
  if (const auto& caller = sudo_caller(); caller && !caller->home.empty()) {
    return caller->home + "/.debug";
  }
  const char* const home = std::getenv("HOME");
  return home ? std::string(home) + "/.debug" : ".debug";
}

[[noreturn]] void refuse_command(const std::string& word) {
  std::vector<std::string_view> second_words;
  for (const CommandInfo& command : all_commands()) {
    std::string_view name = command.name;
    if (take_until(name, ' ') == word) second_words.push_back(name);
  }
  if (!second_words.empty()) fail_usage("'{}' takes one of: {}", word, join(second_words, ", "));
  fail_usage("there is no command '{}'; 'kvmprof --help' lists them", word);
}

int run_command(const CommandInfo& info, const Arguments& arguments, Context& context) {
  const std::unique_ptr<Command> command = info.make();
  Options options;
  command->declare(options);
  bool wants_help = false;
  options.flag("-h,--help", "show this help", wants_help);

  Arguments operands;
  try {
    operands = options.parse(arguments);
  } catch (const UsageError& error) {
    fail_usage("{}\n'kvmprof {} --help' lists the options", error.what(), info.name);
  }
  if (wants_help) {
    print_command_help(info, options, context.out);
    return 0;
  }
  if (info.operands.empty() && !operands.empty()) {
    fail_usage("'{}' takes only options, not '{}'", info.name, operands.front());
  }
  return command->run(operands, context);
}

int run_words(Context& context) {
  bool wants_help = false;
  bool wants_version = false;
  Options options;
  options.stop_at_first_operand();
  options.value("--buildid-dir", "DIR", "the build-id cache (default: ~/.debug, as for perf)",
                context.buildid_dir);
  options.flag("--no-pager", "print straight to the terminal", context.no_pager);
  options.flag("-v,--version", "show the version", wants_version);
  options.flag("-h,--help", "show this help", wants_help);

  Arguments words = options.parse({context.command_line.begin() + 1, context.command_line.end()});
  if (!words.empty() && words.front() == "help") {
    words.erase(words.begin());
    wants_help = true;
  }
  if (wants_version || words == Arguments{"version"}) {
    context.out.put("kvmprof " KVMPROF_VERSION "\n");
    return 0;
  }
  if (words.empty()) {
    print_overview(options, context.out);
    return wants_help ? 0 : kWrongUsage;
  }
  if (wants_help) words.emplace_back("--help");
  return dispatch(words, context);
}

}  // namespace

int dispatch(const Arguments& words, Context& context) {
  for (const CommandInfo& command : all_commands()) {
    const std::vector<std::string_view> name = split(command.name, ' ');
    const auto [unmatched, arguments] = std::ranges::mismatch(name, words);
    if (unmatched == name.end()) return run_command(command, {arguments, words.end()}, context);
  }
  refuse_command(words.front());
}

int run_program(const Arguments& command_line) {
  Output out(STDOUT_FILENO);
  Messages messages;
  Notes notes([&](std::string_view note) { messages.print(note); });
  Context context{.out = out,
                  .notes = notes,
                  .command_line = command_line,
                  .buildid_dir = default_buildid_dir()};
  if (isatty(STDERR_FILENO)) {
    context.show_progress = [&](unsigned percent) { messages.show_progress(percent); };
  }
  try {
    const int status = run_words(context);
    out.flush();
    return status;
  } catch (const UsageError& error) {
    messages.print_error(error.what());
    return kWrongUsage;
  } catch (const std::bad_alloc&) {
    messages.print_error("out of memory");
  } catch (const Error& error) {
    write_fully(out.fd(), as_bytes(out.text()));
    messages.print_error(error.what());
  }
  return kFailure;
}

}  // namespace kvmprof
