#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/text_buffer.h"
#include "kvmprof/cli/parse/options.h"
#include "kvmprof/ksyms/find/kernel_finder.h"

namespace kvmprof::cli {

class Messages;

// What `kvmprof kvm ...` changes about the command that follows it.
struct KvmSpelling {
  bool host = false;
  bool guest = true;
  bool names_file = false;  // with -i or -o, which is then Context::default_file
};

// What --color and --no-pager say.
struct Presentation {
  // For standard output.
  bool wants_color() const;

  std::optional<bool> color;
  bool no_pager = false;
};

// What --guestkallsyms and its like say, be it after `kvm` or after the command that follows.
struct GuestOptions {
  enum class Offered : uint8_t { None, Kernels, KernelsAndRoots };

  ksyms::KernelFiles files;
  bool run_vmm_code = false;
  bool uses_noted_disks = false;
};

// What the words before a command decide, and where it prints.
struct Context {
  Output& out;
  Messages& messages;
  Diagnostics& diagnostics;                             // ends up in `messages`
  std::function<void(unsigned percent)> show_progress;  // empty unless stderr is a terminal
  Arguments command_line;
  GivenValues given;
  std::string buildid_dir;
  Presentation presentation;
  GuestOptions guests;
  bool colored = false;  // whether text is to have colours
  std::function<void()> open_pager;
  std::string default_file = "perf.data";
  std::optional<KvmSpelling> kvm;
  Arguments& option_names;  // of the command that runs: a note names no other as its remedy
};

// One run of one command: the object holds what its options say.
class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Options& options) = 0;
  // Whether, with these options, it draws on the whole terminal instead of printing text.
  virtual bool takes_screen() const { return false; }
  // Whether, with these options, it prints for a program, and so needs no pager.
  virtual bool prints_json() const { return false; }
  // Whether, with these options, it prints no notes.
  virtual bool is_quiet() const { return false; }
  // Returns the exit status.
  virtual int run(const Arguments& operands, Context& context) = 0;
};

struct CommandInfo {
  std::string_view name;  // "report", or two words such as "guest list"
  Placeholder operands;   // for the usage line; a command without any is never given any
  ChoiceNames (*operand_choices)() = nullptr;
  // Words that lead on to another command or group of commands, with the name of that.
  std::span<const Choice<std::string_view>> subcommands;
  std::string_view summary;
  std::string_view examples;  // one a line
  bool paged = false;         // its text goes to a pager, and so it must end by itself
  bool colored = false;       // it heeds Context::colored
  GuestOptions::Offered guest_options = GuestOptions::Offered::None;
  std::unique_ptr<Command> (*make)();
};

template <typename T>
std::unique_ptr<Command> make_command() {
  return std::make_unique<T>();
}

std::vector<CommandInfo> all_commands();

// Finds the command that `words` begin with, and runs it with the rest.
int dispatch(const Arguments& words, Context& context);

// The whole program. Returns the exit status.
int run_program(const Arguments& command_line);

}  // namespace kvmprof::cli
