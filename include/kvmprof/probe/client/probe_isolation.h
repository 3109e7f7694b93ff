// What keeps a process that holds vCPUs from ever holding them for long.
#pragma once

#include <functional>

namespace kvmprof::probe {

// Runs `work` in a child that Ctrl-Z, signals to our group and `pkill kvmprof` all miss, and that
// has none of our descriptors but `kept_fd`. The child ends when it returns. Gives its pid, or -1.
int fork_isolated(int kept_fd, const std::function<void()>& work);

}  // namespace kvmprof::probe
