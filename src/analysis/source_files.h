#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "kvmprof/symbols/binary.h"
#include "kvmprof/symbols/search_paths.h"

namespace kvmprof {

// Reads the files that DWARF names, each once.
class SourceFiles {
 public:
  explicit SourceFiles(std::string symfs) : paths_{.symfs = std::move(symfs)} {}

  // Printable, and without its indentation. Nothing when the file or the line is missing.
  std::optional<std::string> text_of(const SourceLine& source);

 private:
  struct File {
    std::string text;
    std::vector<uint32_t> line_starts;
  };

  File read(const std::string& path) const;

  SearchPaths paths_;
  std::unordered_map<std::string, File> files_;
  size_t bytes_held_ = 0;
};

}  // namespace kvmprof
