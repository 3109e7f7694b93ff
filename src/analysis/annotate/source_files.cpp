#include "annotate/source_files.h"

#include <algorithm>
#include <span>

#include <fmt/core.h>

#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

constexpr uint64_t kMaxFileSize = uint64_t{16} << 20;
constexpr size_t kMaxBytesHeld = size_t{64} << 20;
constexpr size_t kMaxLineSize = 400;

}  // namespace

std::optional<std::string> SourceFiles::text_of(const symbols::SourceLine& source,
                                                std::span<const std::string> guest_roots) {
  const std::string path = source.file.starts_with('/')
                               ? std::string(source.file)
                               : fmt::format("{}/{}", source.build_folder, source.file);
  // What lies under the same name in the current folder may be any project's.
  if (!source.file.starts_with('/') && !source.build_folder.starts_with('/')) return std::nullopt;

  for (const std::string& root :
       guest_roots.empty() ? std::span(&std::as_const(symfs_), 1) : guest_roots) {
    const File& file = file_at(root, path);
    if (source.line == 0 || source.line > file.line_starts.size()) continue;
    std::string_view rest = std::string_view(file.text).substr(file.line_starts[source.line - 1]);
    std::string line(trim(take_until(rest, '\n')).substr(0, kMaxLineSize));
    std::ranges::replace(line, '\t', ' ');
    return printable(line);
  }
  return std::nullopt;
}

const SourceFiles::File& SourceFiles::file_at(const std::string& root, const std::string& path) {
  if (bytes_held_ > kMaxBytesHeld) {
    files_.clear();
    bytes_held_ = 0;
  }
  const auto [entry, added] = files_.try_emplace({root, path});
  File& file = entry->second;
  if (added) {
    file = read(symbols::SearchPaths{.symfs = root}.open(path));
    bytes_held_ += file.text.size();
  }
  return file;
}

// Reads no more than the file's stated size, which for those of /proc is zero.
SourceFiles::File SourceFiles::read(const UniqueFd& fd) {
  if (!fd) return {};
  File file{.text = std::string(std::min(file_size(fd.get()), kMaxFileSize), '\0')};
  file.text.resize(read_fully(fd.get(), std::as_writable_bytes(std::span(file.text))).value_or(0));
  for (std::string_view rest = file.text; !rest.empty(); take_until(rest, '\n')) {
    file.line_starts.push_back(static_cast<uint32_t>(file.text.size() - rest.size()));
  }
  return file;
}

}  // namespace kvmprof::analysis
