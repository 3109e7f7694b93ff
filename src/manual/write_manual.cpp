// write_manual SOURCES OUTPUT VERSION. SOURCES has the parts that no option table gives.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"

#include "command_tree.h"
#include "man_page.h"

namespace kvmprof::manual {
namespace {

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
