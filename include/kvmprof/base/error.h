// Failures that the user must act on. A bad record is counted and skipped instead (diagnostics.h).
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
  explicit Error(const std::string& message, int code = 0) : runtime_error(message), code_(code) {}

  // The errno behind the failure, or 0.
  int code() const { return code_; }

 private:
  int code_;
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
  throw Error(fmt::format(format, std::forward<Args>(args)...) + ": " + errno_text(code), code);
}

[[noreturn]] void abort_on_bug(const char* condition, const char* file, int line);

// An invariant of kvmprof's own, checked in every build. Input must never be able to break it.
#define KVMPROF_CHECK(condition) \
  ((condition) ? void() : ::kvmprof::abort_on_bug(#condition, __FILE_NAME__, __LINE__))

}  // namespace kvmprof::inline base
