#pragma once

#include <optional>
#include <string>

namespace kvmprof::inline base {

bool is_pipe(int fd);

// Up to `size` of the bytes that wait in a pipe, which stay there. Never waits. Empty when the pipe
// has ended; nothing when no byte has come yet, or there is no way to look.
std::optional<std::string> peek_into_pipe(int fd, size_t size);

}  // namespace kvmprof::inline base
