// write_manual SOURCES OUTPUT VERSION. SOURCES has the parts that no option table gives.
#include <filesystem>
#include <fstream>
#include <iostream>

#include <absl/strings/str_replace.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/cli/parse/usage.h"

#include "command_tree.h"

namespace kvmprof::manual {
namespace {

// As in "kvmprof-guest-list".
std::string page_name(const cli::CommandInfo& command) {
  std::vector<std::string_view> words = split(command.name, ' ');
  words.insert(words.begin(), "kvmprof");
  return join(words, "-");
}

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

// `further_sections` is roff.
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

using std::filesystem::path;

void save(const path& file, std::string_view text) {
  create_directories(file.parent_path());
  if (!(std::ofstream(file) << text << std::flush)) fail_errno("cannot write {}", file.string());
}

void write_manual(const path& sources, const path& output, std::string_view version) {
  save(output / "man1/kvmprof.1", program_page(read_file(sources / "kvmprof.man"), version));
  for (const cli::CommandInfo& command : cli::all_commands()) {
    save(output / "man1" / (page_name(command) + ".1"), command_page(command, version));
  }
  const std::vector<CommandNode> tree = command_tree();
  save(output / "bash/kvmprof", read_file(sources / "completion.sh") + bash_tables(tree));
  save(output / "zsh/_kvmprof", read_file(sources / "completion.zsh") + zsh_functions(tree));
}

}  // namespace
}  // namespace kvmprof::manual

int main(int argc, char** argv) try {
  if (argc != 4) kvmprof::fail("expected SOURCES OUTPUT VERSION");
  kvmprof::manual::write_manual(argv[1], argv[2], argv[3]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "write_manual: " << error.what() << '\n';
  return 1;
}
