#pragma once

#include <memory>
#include <set>
#include <string>

#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/find/build_id_cache.h"

namespace kvmprof::output {

class TarFile;

inline constexpr Counter<std::string> kNotArchivedWithoutId{"not_archived_without_id"};
inline constexpr Counter<std::string, std::string> kNotArchivedNotFound{"not_archived_not_found"};

// A .tar.bz2 that has the files of each build where a build-id cache has them.
class BuildArchive {
 public:
  BuildArchive(std::string path, const symbols::SearchPaths& paths, Diagnostics& diagnostics);
  ~BuildArchive();

  // A build that was added before is skipped.
  void add(const std::string& path, const BuildId& id);
  void add(const resolve::Dso& dso);
  size_t count() const { return packed_.size(); }
  // Gives the archive its name, and returns its size.
  uint64_t finish();

 private:
  bool wants(const std::string& path, const BuildId& id);
  void pack(const std::string& path, const BuildId& id, const symbols::Binary* binary,
            const UniqueFd& kallsyms);

  std::unique_ptr<TarFile> tar_;
  const symbols::SearchPaths& paths_;
  symbols::BuildIdCache cache_;
  Diagnostics& diagnostics_;
  std::set<BuildId> packed_;
};

}  // namespace kvmprof::output
