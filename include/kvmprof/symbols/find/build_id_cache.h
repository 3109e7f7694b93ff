#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "kvmprof/base/build_id.h"
#include "kvmprof/base/bytes.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::symbols {

enum class CachedFile : uint8_t { Elf, Debug, Kallsyms, Vdso };

// ".build-id/ab/cdef...", as in the cache and under /usr/lib/debug. `id` must not be empty.
std::string build_id_path(const BuildId& id);

// A relative path that stays inside the cache and out of its links, whatever `name` is.
std::string cache_entry_folder(const BuildId& id, CachedFile kind, std::string_view name);
std::string_view cached_file_name(CachedFile kind);

// Copies of profiled files, in the layout that perf uses for ~/.debug:
//
//   usr/bin/ls/ID/{elf,debug}    [kernel.kallsyms]/ID/kallsyms    [vdso]/ID/vdso
//   .build-id/ab/cdef...         a link to the folder ID; in old caches ID is the file itself
class BuildIdCache {
 public:
  // With an empty `directory` nothing is found and nothing is stored.
  explicit BuildIdCache(std::string directory) : directory_(std::move(directory)) {}
  explicit BuildIdCache(const SearchPaths& paths)
      : directory_(paths.cache_directory()), bundle_(paths.bundle) {}

  // No descriptor when there is no such entry. Check the build id of an ELF file all the same:
  // perf stores hard links, which change along with the original.
  UniqueFd open(const BuildId& id, CachedFile kind) const;

  // `name` is what the recording calls the file: a path, "[kernel.kallsyms]" or "[vdso]".
  // An entry appears whole or not at all. A sound ELF entry is left as it is; a kallsyms is
  // replaced, since its addresses change with each boot, and only its owner may read it.
  // No copy is open to more users than its original. `gives_up` is as for copy_contents().
  // Both return false, with errno set, on failure.
  bool store(const BuildId& id, CachedFile kind, std::string_view name, int fd,
             const std::function<bool()>& gives_up = {}) const;
  bool store(const BuildId& id, CachedFile kind, std::string_view name, Bytes contents) const;

 private:
  bool store(const BuildId& id, CachedFile kind, std::string_view name, mode_t mode,
             const std::function<bool(int)>& fill) const;

  std::string directory_;
  std::shared_ptr<const BundledFiles> bundle_;
};

}  // namespace kvmprof::symbols
