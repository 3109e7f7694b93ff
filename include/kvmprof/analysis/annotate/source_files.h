#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kvmprof/symbols/find/binary.h"

namespace kvmprof::analysis {

// Reads the files that DWARF names, each once.
class SourceFiles {
 public:
  SourceFiles() = default;
  // A `prefix` takes the place of any root, and of the first `stripped_folders` of each path.
  SourceFiles(std::string prefix, size_t stripped_folders)
      : prefix_(std::move(prefix)), stripped_folders_(stripped_folders) {}

  // A line of `binary`'s source, which is not yet printable and lasts until the next call. A
  // guest's sources are looked for nowhere but under its roots, and the host's under `symfs`.
  std::optional<std::string_view> text_of(const symbols::SourceLine& source,
                                          const symbols::Binary& binary, const std::string& symfs);

 private:
  struct File {
    std::string text;
    std::vector<uint32_t> line_starts;
  };

  const File& file_at(const std::string& root, const std::string& path);

  std::string prefix_;
  size_t stripped_folders_ = 0;
  std::map<std::pair<std::string, std::string>, File> files_;  // by root and path
  size_t bytes_held_ = 0;
};

}  // namespace kvmprof::analysis
