#include "commands.h"

namespace kvmprof {

std::vector<CommandInfo> all_commands() {
  return {
      // One a line, in the order of the help text.
      kRecordCommand,
      kListCommand,
      kEvlistCommand,
      kGuestListCommand,
      kKvmCommand,
      kReportCommand, kScriptCommand, kListCommand, kGuestListCommand, kKvmCommand,
  };
}

}  // namespace kvmprof
