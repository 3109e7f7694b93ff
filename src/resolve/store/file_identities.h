#pragma once

#include <map>
#include <string>
#include <vector>

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/read/record_source.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::resolve {

// Decides which build of a program or library a map of the host holds. A path can lead to several
// files during one recording, and to yet another by now.
class FileIdentities {
 public:
  enum class Doubt : uint8_t {
    None,
    Replaced,   // the file at that path is provably another
    Ambiguous,  // the header's build id may be that of another file of that path
  };

  struct Verdict {
    BuildId build_id;
    Doubt doubt = Doubt::None;  // with any other, no file may lend its names
  };

  FileIdentities(perfdata::RecordSource& source, const symbols::SearchPaths& paths);

  void learn(const perfdata::FileIdentity& identity);
  Verdict identify(const std::string& path, const perfdata::Inode& inode, bool executable);

 private:
  struct Path {
    std::vector<BuildId> listed;                 // by the header
    std::map<perfdata::Inode, BuildId> learned;  // from extensions
    perfdata::Inode first_inode;
    bool several_inodes = false;

    void add_inode(const perfdata::Inode& inode);
  };

  void look_for_several_inodes(perfdata::RecordSource& source);
  Verdict ask_the_disk(const std::string& path, const perfdata::Inode& inode,
                       const Path& known) const;

  const symbols::SearchPaths& search_paths_;
  bool recorded_here_;
  std::map<std::string, Path, std::less<>> paths_;
  std::map<std::pair<std::string, perfdata::Inode>, Verdict> from_disk_;
};

}  // namespace kvmprof::resolve
