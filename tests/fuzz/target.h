// What the fuzz targets share. Each is one source that defines try_input().
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "kvmprof/base/bytes.h"
#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/error.h"

namespace kvmprof {

// May throw Error, which is how bad input is meant to end. Any other exception is a fault.
void try_input(Bytes input);

inline void insist(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "it does not hold that %s\n", promise);
  std::abort();
}

// For a step whose refusal need not keep the input from the next.
template <typename Step>
void attempt(Step step) {
  try {
    step();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

// Stands for "/", so that no input reaches the files of this machine.
inline std::string fake_root() {
  constexpr const char* kPath = "tests/data/fuzz/root";
  insist(access(kPath, X_OK) == 0, "the target runs in the project's top folder");
  return kPath;
}

}  // namespace kvmprof

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers): once in each program
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kvmprof::attempt([&] { kvmprof::try_input(std::as_bytes(std::span(data, size))); });
  return 0;
}
