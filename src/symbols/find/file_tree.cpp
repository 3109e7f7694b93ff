#include "kvmprof/symbols/find/file_tree.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include <fmt/core.h>

#include "kvmprof/symbols/find/build_id_cache.h"

namespace kvmprof::symbols {
namespace {

// Files there pass for regular ones, but reading one can block or use up what it holds.
bool belongs_to_kernel(std::string_view path) {
  constexpr auto kFolders = std::to_array<std::string_view>({"/proc/", "/sys/", "/dev/"});
  return std::ranges::any_of(kFolders, [&](auto folder) { return path.starts_with(folder); });
}

}  // namespace

UniqueFd FileTree::open(const std::string& path) const {
  if (role_ != Role::HostForGuest) return paths_.open(path);
  // What is opened is what was judged, with no ".." that a link could give another meaning.
  const std::string plain = std::filesystem::path("/" + path).lexically_normal();
  errno = ENOENT;
  return belongs_to_kernel(plain) ? UniqueFd() : paths_.open(plain);
}

UniqueFd FileTree::open_debug_file(const BuildId& id) const {
  return open(fmt::format("{}/{}.debug", debug_dir(), build_id_path(id)));
}

std::string FileTree::folder_of(int fd) const {
  const std::string real = read_link(path_of_fd(fd));
  std::string_view folder = directory_name(real);
  if (const UniqueFd root(::open(paths_.symfs.c_str(), O_PATH | O_CLOEXEC)); root) {
    consume_prefix(folder, read_link(path_of_fd(root.get())));
  }
  return std::string(folder);
}

}  // namespace kvmprof::symbols
