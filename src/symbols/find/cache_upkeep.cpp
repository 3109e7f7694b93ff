#include "kvmprof/symbols/find/cache_upkeep.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include <fmt/core.h>

#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/symbols/find/build_id_cache.h"

namespace kvmprof::symbols {
namespace {

BuildId parse_build_id(std::string_view digits) {
  ByteBuffer bytes;
  for (size_t at = 0; at + 2 <= digits.size(); at += 2)
    ByteWriter(bytes).u8(parse_integer<uint8_t>(digits.substr(at, 2), 16).value_or(0));
  const BuildId id(bytes);
  return id.hex() == digits ? id : BuildId();
}

std::string folder_of(const CacheEntry& entry) {
  return cache_entry_folder(entry.build_id, CachedFile::Elf, entry.name);
}

std::string linked_name(const std::string& directory, const BuildId& id) {
  const std::string link = read_link(directory + "/" + build_id_path(id));
  std::string_view target = link;
  if (!consume_prefix(target, "../..") || !consume_suffix(target, "/" + id.hex())) return "";
  if (target.find("/../") != std::string_view::npos) return "";
  return std::string(target.starts_with("/[") ? target.substr(1) : target);
}

// Takes away the last part of `path` with all that it holds, and the folders that this empties.
bool remove_beneath(int folder, std::string_view path) {
  const std::string name(take_until(path, '/'));
  if (path.empty()) {
    std::error_code error;
    std::filesystem::remove_all(fmt::format("{}/{}", path_of_fd(folder), name), error);
    errno = error.value();
    return !error;
  }
  const UniqueFd inner(openat(folder, name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!inner) return errno == ENOENT || errno == ENOTDIR;  // which a link gives too
  if (!remove_beneath(inner.get(), path)) return false;
  unlinkat(folder, name.c_str(), AT_REMOVEDIR);
  return true;
}

}  // namespace

std::vector<CacheEntry> list_cache(const std::string& directory) {
  std::vector<CacheEntry> entries;
  const std::string links = directory + "/.build-id/";
  for (const std::string& first : list_directory(links)) {
    for (const std::string& rest : list_directory(links + first)) {
      const BuildId id = first.size() == 2 ? parse_build_id(first + rest) : BuildId();
      if (!id.empty()) entries.push_back({id, linked_name(directory, id)});
    }
  }
  return entries;
}

std::vector<CacheEntry> list_builds_of(const std::string& directory, const std::string& path) {
  std::vector<CacheEntry> entries;
  for (const std::string& name : list_directory(directory + "/" + folder_of({{}, path}))) {
    if (const BuildId id = parse_build_id(name); !id.empty()) entries.push_back({id, path});
  }
  return entries;
}

bool remove_from_cache(const std::string& directory, const CacheEntry& entry) {
  const CallersRights rights;
  const UniqueFd cache(::open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!cache) return false;
  const bool is_linked = linked_name(directory, entry.build_id) == entry.name;
  return (entry.name.empty() || remove_beneath(cache.get(), folder_of(entry))) &&
         (!is_linked || remove_beneath(cache.get(), build_id_path(entry.build_id)));
}

}  // namespace kvmprof::symbols
