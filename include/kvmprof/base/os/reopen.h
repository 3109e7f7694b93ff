#pragma once

#include <string>

namespace kvmprof::inline base {

// What was opened without a name shows in /proc as deleted for ever, wherever the file goes. This
// points all our descriptors of `fd`'s file to its name `path`. They must share one position.
void reopen_by_name(int fd, const std::string& path);

bool is_same_file(int fd, int other);

}  // namespace kvmprof::inline base
