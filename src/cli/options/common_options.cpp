#include "options/common_options.h"

#include "options/color_option.h"

namespace kvmprof::cli {

void declare_no_pager(Options& options, bool& no_pager) {
  options.flag("--no-pager", "print straight to the terminal", no_pager);
}

void CommonOptions::declare_global(Options& options) {
  options.stop_at_first_operand();
  options.value("--buildid-dir", "DIR", "the build-id cache (default: ~/.debug, as for perf)",
                buildid_dir);
  declare_color(options, presentation.color);
  declare_no_pager(options, presentation.no_pager);
  options.flag("-v,--version", "show the version", wants_version);
  options.flag("-h,--help", "show this help", wants_help);
}

void CommonOptions::declare_for(const CommandInfo& command, Options& options) {
  if (command.colored) {
    declare_color(options, presentation.color);
    declare_stdio_color(options, presentation.color);
  }
  if (command.paged) declare_no_pager(options, presentation.no_pager);
  options.flag("-h,--help", "show this help", wants_help);
}

}  // namespace kvmprof::cli
