// Each command is defined in the file of its name, in commands/, and listed in program.cpp.
#pragma once

#include "kvmprof/cli/command.h"

#include "messages.h"

namespace kvmprof::cli {

extern const CommandInfo kArchiveCommand;
extern const CommandInfo kBuildIdCacheCommand;
extern const CommandInfo kBuildIdListCommand;
extern const CommandInfo kCheckCommand;
extern const CommandInfo kDiffCommand;
extern const CommandInfo kEvlistCommand;
extern const CommandInfo kExitsLiveCommand;
extern const CommandInfo kExitsRecordCommand;
extern const CommandInfo kExitsReportCommand;
extern const CommandInfo kExportCommand;
extern const CommandInfo kGuestKallsymsCommand;
extern const CommandInfo kGuestListCommand;
extern const CommandInfo kGuestModulesCommand;
extern const CommandInfo kGuestPsCommand;
extern const CommandInfo kGuestStacksCommand;
extern const CommandInfo kInjectCommand;
extern const CommandInfo kKvmCommand;
extern const CommandInfo kServeCommand;
extern const CommandInfo kStatCommand;
extern const CommandInfo kTopCommand;
extern const CommandInfo kVersionCommand;
extern const CommandInfo kWhyCommand;
extern const CommandInfo kListCommand;
extern const CommandInfo kRecordCommand;
extern const CommandInfo kReportCommand;
extern const CommandInfo kScriptCommand;
extern const CommandInfo kAnnotateCommand;

}  // namespace kvmprof::cli
