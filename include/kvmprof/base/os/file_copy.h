// Copies of files, and who may read them.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

namespace kvmprof::inline base {

// Leaves the position of `from` alone. `gives_up` is asked between pieces, and then errno is
// ECANCELED. False, with errno set, on failure.
bool copy_contents(int from, int to, const std::function<bool()>& gives_up = {});

// Whether every user may read this file or list this folder, and each folder above it.
bool is_open_to_all(const std::string& path);

// 0644 if every user can reach and read the open file, and else 0600. A copy has another owner,
// group and place than its original, so nothing in between would be safe.
mode_t mode_for_copy_of(int fd);

}  // namespace kvmprof::inline base
