#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "kvmprof/base/build_id.h"
#include "kvmprof/base/text.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::symbols {

// A machine's files, as far as a search for symbols may open them.
class FileTree {
 public:
  enum class Role : uint8_t {
    Host,
    Guest,         // a copy or mount, which no path leads out of
    HostForGuest,  // the host's files, asked for by paths that a guest chose
  };

  FileTree(Role role, SearchPaths paths) : role_(role), paths_(std::move(paths)) {}

  Role role() const { return role_; }
  const std::string& debug_dir() const { return paths_.debug_dir; }

  // Only regular files. No descriptor, with errno set, on failure.
  UniqueFd open(const std::string& path) const;
  UniqueFd open_debug_file(const BuildId& id) const;

  // Where an open file lies once links are followed, as a path of this tree.
  std::string folder_of(int fd) const;
  // As the user would type it.
  std::string shown(const std::string& path) const { return printable(paths_.symfs + path); }

 private:
  Role role_;
  SearchPaths paths_;
};

}  // namespace kvmprof::symbols
