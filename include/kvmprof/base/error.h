// Failures that the user must act on. A bad record is counted and skipped instead (see notes.h).
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <utility>

#include <fmt/core.h>

namespace kvmprof::inline base {

// Ends the command with exit status 1. The message names the thing, the cause and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Ends the command with exit status 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

std::string errno_text(int code);

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fail_usage(fmt::format_string<Args...> format, Args&&... args) {
  throw UsageError(fmt::format(format, std::forward<Args>(args)...));
}

// Appends the text of the current errno.
template <typename... Args>
[[noreturn]] void fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  const int code = errno;
  throw Error(fmt::format(format, std::forward<Args>(args)...) + ": " + errno_text(code));
}

}  // namespace kvmprof::inline base
