#include "kvmprof/analysis/annotate/source_files.h"

#include <algorithm>

#include <fmt/core.h>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::analysis {
namespace {

std::string_view without_folders(std::string_view path, size_t count) {
  for (; count > 0; --count) {
    const size_t slash = path.find('/', path.find_first_not_of('/'));
    if (slash == std::string_view::npos) break;
    path.remove_prefix(slash);
  }
  return path;
}

}  // namespace

std::optional<std::string_view> SourceFiles::text_of(const symbols::SourceLine& source,
                                                     const symbols::Binary& binary,
                                                     const std::string& symfs) {
  constexpr size_t kMaxLineSize = 400;  // after the indentation
  // What lies under the same name in the current folder may be any project's.
  if (!source.file.starts_with('/') && !source.build_folder.starts_with('/')) return std::nullopt;
  const std::string path = source.file.starts_with('/')
                               ? std::string(source.file)
                               : fmt::format("{}/{}", source.build_folder, source.file);
  std::span<const std::string> roots = binary.guest_roots();
  if (roots.empty()) roots = {&symfs, 1};
  if (!prefix_.empty()) roots = {&prefix_, 1};
  for (const std::string& root : roots) {
    const File& file = file_at(root, std::string(without_folders(path, stripped_folders_)));
    if (source.line == 0 || source.line > file.line_starts.size()) continue;
    std::string_view rest = std::string_view(file.text).substr(file.line_starts[source.line - 1]);
    const std::string_view line = take_until(rest, '\n');
    return line.substr(0, std::min(line.find_first_not_of(" \t"), kMaxLineSize) + kMaxLineSize);
  }
  return std::nullopt;
}

const SourceFiles::File& SourceFiles::file_at(const std::string& root, const std::string& path) {
  constexpr uint64_t kMaxFileSize = uint64_t{16} << 20;
  constexpr size_t kMaxBytesHeld = size_t{64} << 20;
  if (bytes_held_ > kMaxBytesHeld) {
    files_.clear();
    bytes_held_ = 0;
  }
  const auto [entry, added] = files_.try_emplace({root, path});
  File& file = entry->second;
  const UniqueFd fd = added ? symbols::SearchPaths{.symfs = root}.open(path) : UniqueFd();
  if (!fd) return file;

  // No more than the file's stated size is read, which for those of /proc is zero.
  file.text.resize(std::min(file_size(fd.get()), kMaxFileSize));
  file.text.resize(read_fully(fd.get(), std::as_writable_bytes(std::span(file.text))).value_or(0));
  for (std::string_view rest = file.text; !rest.empty(); take_until(rest, '\n')) {
    file.line_starts.push_back(static_cast<uint32_t>(file.text.size() - rest.size()));
  }
  bytes_held_ += file.text.size();
  return file;
}

}  // namespace kvmprof::analysis
