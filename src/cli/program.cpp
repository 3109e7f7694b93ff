// From the command line to a command, and from its failure to an exit status.
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "kvmprof/base/error.h"
#include "kvmprof/base/lazy.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/stop_request.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/cli/parse/usage.h"
#include "kvmprof/http/front_main.h"
#include "kvmprof/probe_child/probe_main.h"

#include "commands.h"
#include "messages.h"
#include "options/common_options.h"
#include "options/refusals.h"
#include "pager.h"
#include "parse/suggestion.h"
#include "scarcity.h"
#include "wording/wording.h"

namespace kvmprof::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;
constexpr int kOutputClosed = 128 + SIGPIPE;  // what a shell says of a death by that signal

std::string default_buildid_dir() {
  if (const char* const folder = std::getenv("PERF_BUILDID_DIR")) return folder;
  if (const auto& caller = sudo_caller(); caller && !caller->home.empty()) {
    return caller->home + "/.debug";
  }
  const char* const home = std::getenv("HOME");
  return home ? std::string(home) + "/.debug" : ".debug";
}

// Words that name no command may still ask for help with a group, such as "guest".
int run_group(const Arguments& words, Context& context) {
  ChoiceNames names = {"help", "version"};
  std::vector<CommandInfo> group;
  ChoiceNames second_words;
  for (const CommandInfo& command : all_commands()) {
    std::string_view rest = command.name;
    const std::string_view first_word = take_until(rest, ' ');
    names.emplace_back(first_word);
    if (!rest.empty() && rest == words.front()) names.emplace_back(command.name);
    if (first_word != words.front()) continue;
    group.push_back(command);
    second_words.emplace_back(rest);
  }
  if (group.empty()) {
    fail_usage("there is no command '{}'{}{}\n'kvmprof --help' lists the commands", words.front(),
               suggestion_for(words.front(), names), explain_missing_command(words.front()));
  }
  const std::string second_word = words.size() > 1 ? words[1] : "";
  if (second_word != "--help" && second_word != "-h") {
    refuse_subcommand(words.front(), second_word, second_words);
  }
  print_group_help(words.front(), group, context.out);
  return 0;
}

int run_command(const CommandInfo& info, const Arguments& arguments, Context& context) {
  const std::unique_ptr<Command> command = info.make();
  Options options;
  command->declare(options);
  CommonOptions common{.presentation = context.presentation, .guests = context.guests};
  common.declare_for(info, options);
  declare_refusals(info.name, options);

  Arguments operands;
  try {
    operands = options.parse(arguments, &context.given);
  } catch (const UsageError& error) {
    fail_usage("{}\n'kvmprof {} --help' lists the options", error.what(), info.name);
  }
  context.presentation = common.presentation;
  context.guests = common.guests;
  if (common.wants_help) {
    context.open_pager();
    print_command_help(info, context.out);
    return 0;
  }
  if (info.operands.name.empty() && !operands.empty()) {
    fail_usage("'{}' takes only options, not '{}'", info.name, operands.front());
  }
  if (!command->takes_screen() && !command->prints_json()) {
    context.colored = context.presentation.wants_color();
    if (info.paged) context.open_pager();
  }
  context.option_names.clear();
  for (const Options::Option& option : options.table())
    std::ranges::copy(option.names, std::back_inserter(context.option_names));
  if (command->is_quiet()) {
    context.messages.drop_notes();
    context.show_progress = nullptr;
  }
  if (info.subcommands.empty()) {
    for (const auto& [earlier, later] : context.given.replaced())
      context.messages.note("'{}' is ignored, since '{}' follows it", earlier, later);
  }
  return command->run(operands, context);
}

int run_words(Context& context) {
  Options options;
  CommonOptions common{.buildid_dir = context.buildid_dir};
  common.declare_global(options);
  declare_refusals("", options);
  Arguments words =
      options.parse({context.command_line.begin() + 1, context.command_line.end()}, &context.given);
  context.presentation = common.presentation;
  context.buildid_dir = common.buildid_dir;

  if (!words.empty() && words.front() == "help") {
    words.erase(words.begin());
    common.wants_help = true;
  }
  if (common.wants_version || words == Arguments{"version"})
    return run_command(kVersionCommand, {}, context);
  if (!words.empty() && words.front() == "version")
    return run_command(kVersionCommand, {words.begin() + 1, words.end()}, context);
  if (words.empty()) {
    if (common.wants_help) context.open_pager();
    print_overview(context.out);
    return common.wants_help ? 0 : kWrongUsage;
  }
  if (common.wants_help) words.emplace_back("--help");
  return dispatch(words, context);
}

// Commands that have something to undo ignore SIGPIPE, and so learn of it from a failed write.
bool is_about_closed_output(const Error& error) {
  pollfd output{.fd = STDOUT_FILENO, .events = 0, .revents = 0};
  return error.code() == EPIPE && poll(&output, 1, 0) == 1;
}

// perf dies of the signal that ended its recording, and cargo-flamegraph takes any other failure
// for an error. To a shell, both ends look the same.
void die_as_perf_would(int status) {
  const bool is_terminated = status == 128 + SIGTERM;
  if (!is_terminated && status != 128 + SIGINT && (status == 0 || !stop_was_requested())) return;
  die_of_stop_requests();
  std::ignore = raise(is_terminated ? SIGTERM : SIGINT);
}

// With stderr closed, the next file to be opened would get its number, and the notes with it. The
// stand-ins can be neither read nor written.
void occupy_closed_standard_descriptors() {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_PATH | O_CLOEXEC);
  }
}

// Left to itself, glibc keeps ever larger blocks on its heap, where a table that has grown leaves
// its earlier selves resident.
void give_back_large_blocks() {
#ifdef M_MMAP_THRESHOLD
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
#endif
}

}  // namespace

// In the order of the help text.
std::vector<CommandInfo> all_commands() {
  return {kWhyCommand,           kRecordCommand,       kReportCommand,
          kScriptCommand,        kTopCommand,          kStatCommand,
          kDiffCommand,          kAnnotateCommand,     kExportCommand,
          kServeCommand,         kExitsRecordCommand,  kExitsReportCommand,
          kExitsLiveCommand,     kCheckCommand,        kListCommand,
          kEvlistCommand,        kBuildIdListCommand,  kBuildIdCacheCommand,
          kInjectCommand,        kArchiveCommand,      kGuestListCommand,
          kGuestKallsymsCommand, kGuestModulesCommand, kGuestPsCommand,
          kGuestStacksCommand,   kKvmCommand};
}

int dispatch(const Arguments& words, Context& context) {
  for (const CommandInfo& command : all_commands()) {
    const std::vector<std::string_view> name = split(command.name, ' ');
    const auto [unmatched, arguments] = std::ranges::mismatch(name, words);
    if (unmatched == name.end()) return run_command(command, {arguments, words.end()}, context);
  }
  return run_group(words, context);
}

int run_program(const Arguments& command_line) {
  prepare_for_lack_of_memory();
  occupy_closed_standard_descriptors();
  give_back_large_blocks();
  probe::child::run_if_started_as_probe(command_line);
  http::run_if_started_as_front(command_line);
  Output out(STDOUT_FILENO);
  Messages messages;
  Arguments option_names;
  const Lazy<Wording> wording([&] { return Wording(option_names); });
  Diagnostics diagnostics(
      [&](const Diagnostic& told) { messages.note("{}", wording.get().word(told)); });
  Context context{.out = out,
                  .messages = messages,
                  .diagnostics = diagnostics,
                  .command_line = command_line,
                  .buildid_dir = default_buildid_dir(),
                  .option_names = option_names};
  std::unique_ptr<Pager> pager;
  context.open_pager = [&] {
    if (!context.presentation.no_pager) pager = Pager::open(messages);
  };
  if (isatty(STDERR_FILENO)) {
    context.show_progress = [&](unsigned percent) { messages.show_progress(percent); };
  }
  try {
    const int status = run_words(context);
    out.flush();
    if (const auto shortage = describe_shortage()) messages.note("{}", *shortage);
    if (base_name(command_line.front()) == "perf") die_as_perf_would(status);
    return status;
  } catch (const UsageError& error) {
    messages.print_usage_error(error.what());
    if (!describe_shortage()) return kWrongUsage;
  } catch (const std::bad_alloc&) {
    messages.print("out of memory");
  } catch (const Error& error) {
    if (is_about_closed_output(error)) return kOutputClosed;
    write_fully(out.fd(), as_bytes(out.text()));
    messages.print(printable(error.what()));
  } catch (const std::exception& error) {
    messages.print(printable(error.what()));
  }
  if (const auto shortage = describe_shortage()) messages.print(*shortage);
  return kFailure;
}

}  // namespace kvmprof::cli
