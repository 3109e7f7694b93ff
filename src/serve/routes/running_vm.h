#pragma once

#include <string>

#include "history/history_keeper.h"

namespace kvmprof::serve {

// By its name, uuid or pid. Throws NotFoundError for none, and UsageError for several: two tenants
// must not end up in one answer because they chose the same name.
const RosterVm& running_vm_called(const std::string& text, HistoryKeeper& keeper);

}  // namespace kvmprof::serve
