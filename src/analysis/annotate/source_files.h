#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kvmprof/symbols/find/binary.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::analysis {

// Reads the files that DWARF names, each once.
class SourceFiles {
 public:
  explicit SourceFiles(std::string symfs) : symfs_(std::move(symfs)) {}

  // Printable, and without its indentation. Nothing when the file or the line is missing.
  // With `guest_roots`, it looks nowhere else.
  std::optional<std::string> text_of(const symbols::SourceLine& source,
                                     std::span<const std::string> guest_roots);

 private:
  struct File {
    std::string text;
    std::vector<uint32_t> line_starts;
  };

  const File& file_at(const std::string& root, const std::string& path);
  static File read(const UniqueFd& fd);

  std::string symfs_;
  std::map<std::pair<std::string, std::string>, File> files_;  // by root and path
  size_t bytes_held_ = 0;
};

}  // namespace kvmprof::analysis
