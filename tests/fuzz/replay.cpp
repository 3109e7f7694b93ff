// Stands in for libFuzzer: gives a target each file in the folders that are named.
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <span>
#include <vector>

#include "kvmprof/base/os/file.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape): that fails the test
  for (const char* const folder : std::span(words + 1, words + count)) {
    if (std::filesystem::is_empty(folder)) return 1;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      std::fprintf(stderr, "%s\n", entry.path().c_str());
      const std::string text = kvmprof::read_file(entry.path());
      // With no room to spare, so that ASan sees a read past the end.
      const std::vector<uint8_t> input(text.begin(), text.end());
      LLVMFuzzerTestOneInput(input.data(), input.size());
    }
  }
}
