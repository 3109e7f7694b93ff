#include "man_page.h"

#include <absl/strings/str_replace.h>

#include "kvmprof/base/text.h"
#include "kvmprof/cli/parse/usage.h"

namespace kvmprof::manual {
namespace {

// roff would turn these into typographic characters, which no shell takes when they are pasted.
std::string escaped(std::string_view text) {
  return (text.starts_with('.') ? "\\&" : "") +
         absl::StrReplaceAll(std::string(text), {{"\\", "\\e"},
                                                 {"-", "\\-"},
                                                 {"'", "\\(aq"},
                                                 {"`", "\\(ga"},
                                                 {"~", "\\(ti"},
                                                 {"^", "\\(ha"}});
}

void print_head(const cli::CommandInfo& command, std::string_view version, TextBuffer& out) {
  const std::string name = escaped(page_name(command));
  out.print(".TH {} 1 \"\" \"kvmprof {}\" \"kvmprof manual\"\n.nh\n.ad l\n", name, version);
  out.print(".SH NAME\n{} \\- {}\n", name, escaped(command.summary));
  out.print(".SH SYNOPSIS\n.B {}\n[OPTIONS] {}\n",
            escaped(trim(fmt::format("kvmprof {}", command.name))), escaped(command.operands.name));
}

void print_options_and_examples(const cli::Usage& usage, TextBuffer& out) {
  out.put(".SH OPTIONS\n");
  for (const cli::Options::Option& option : usage.options) {
    out.print(".TP\n\\fB{}\\fR\n{}\n", escaped(cli::option_synopsis(option)), escaped(option.help));
  }
  out.put(".SH EXAMPLES\n");
  for (const std::string_view example : split(usage.command.examples, '\n')) {
    out.print(".HP\n{}\n", escaped(example));
  }
}

}  // namespace

std::string page_name(const cli::CommandInfo& command) {
  std::vector<std::string_view> words = split(command.name, ' ');
  words.insert(words.begin(), "kvmprof");
  return join(words, "-");
}

std::string program_page(std::string_view further_sections, std::string_view version) {
  const cli::Usage usage = cli::program_usage();
  TextBuffer out;
  print_head(usage.command, version, out);
  out.put(".SH COMMANDS\n");
  for (const cli::CommandInfo& command : cli::all_commands()) {
    out.print(".TP\n.B {}\n{}; see\n.BR {} (1).\n", escaped(command.name), escaped(command.summary),
              escaped(page_name(command)));
  }
  print_options_and_examples(usage, out);
  out.put(further_sections);
  return std::string(out.text());
}

std::string command_page(const cli::CommandInfo& command, std::string_view version) {
  TextBuffer out;
  print_head(command, version, out);
  print_options_and_examples(cli::usage_of(command), out);
  out.put(".SH SEE ALSO\n.BR kvmprof (1)\n");
  return std::string(out.text());
}

}  // namespace kvmprof::manual
