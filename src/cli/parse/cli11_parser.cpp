#include "cli11_parser.h"

#include <CLI/CLI.hpp>

namespace kvmprof::cli {

bool parse_with_cli11(const Cli11Options& options, const std::vector<std::string>& words) {
  CLI::App app;
  app.set_help_flag();
  for (const auto& [name, option] : options) {
    const CLI::callback_t apply = [&option = option](const CLI::results_t& values) {
      option.apply(option.takes_value ? values.front() : "");
      return true;
    };
    app.add_option(name, apply)->expected(option.takes_value ? 1 : 0)->trigger_on_parse();
  }
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::ArgumentMismatch&) {
    return false;
  }
  return true;
}

}  // namespace kvmprof::cli
