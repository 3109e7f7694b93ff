#pragma once

#include <span>
#include <string>

namespace kvmprof::http {

// Becomes the HTTP process, and never returns, if a FrontEnd has started this program.
void run_if_started_as_front(std::span<const std::string> command_line);

}  // namespace kvmprof::http
