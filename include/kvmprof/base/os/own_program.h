// Children that run this very program under a hidden command, such as a probe.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace kvmprof::inline base {

// `words` is the whole command line, and `passed` are descriptors that survive the exec. The child
// has every signal blocked and a session of its own, so neither Ctrl-Z nor a signal to our group
// reaches it. Gives the pid, or -1.
int start_own_program(const std::vector<std::string>& words, std::span<const int> passed);

// Whether the exec of this process can have gained no rights, as under start_own_program(). A
// hidden command insists on it, so that a program with file capabilities lends them to no caller.
bool gained_no_rights();

// Standard input and output are /dev/null afterwards, unless they are among `kept`.
void close_descriptors_but(std::span<const int> kept);

struct ReapedChild {
  bool ended_well = false;  // by itself, with status 0
  uint64_t cpu_time = 0;    // nanoseconds, of all its threads
};

// Kills the child when waiting takes too long.
ReapedChild reap_child(int pid, std::chrono::milliseconds patience);

}  // namespace kvmprof::inline base
