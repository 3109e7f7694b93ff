#include "commands.h"

namespace kvmprof::cli {

std::vector<CommandInfo> all_commands() {
  // clang-format off
  return {
      // One a line, in the order of the help text.
      kRecordCommand,
      kReportCommand,
      kScriptCommand,
      kTopCommand,
      kDiffCommand,
      kAnnotateCommand,
      kExportCommand,
      kExitsRecordCommand,
      kExitsReportCommand,
      kExitsLiveCommand,
      kCheckCommand,
      kListCommand,
      kEvlistCommand,
      kBuildIdListCommand,
      kArchiveCommand,
      kGuestListCommand,
      kGuestKallsymsCommand,
      kGuestModulesCommand,
      kGuestPsCommand,
      kGuestStacksCommand,
      kKvmCommand,
  };
  // clang-format on
}

}  // namespace kvmprof::cli
