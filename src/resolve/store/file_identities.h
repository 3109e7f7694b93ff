#pragma once

#include <map>
#include <string>
#include <vector>

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof {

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

  FileIdentities(Reader& reader, const SearchPaths& paths);

  void learn(const FileIdentity& identity);
  Verdict identify(const std::string& path, const Inode& inode, bool executable);

 private:
  struct Path {
    std::vector<BuildId> listed;       // by the header
    std::map<Inode, BuildId> learned;  // from extensions
    Inode first_inode;
    bool several_inodes = false;

    void add_inode(const Inode& inode);
  };

  void look_for_several_inodes(Reader& reader);
  Verdict ask_the_disk(const std::string& path, const Inode& inode, const Path& known) const;

  const SearchPaths& search_paths_;
  bool recorded_here_;
  std::map<std::string, Path, std::less<>> paths_;
  std::map<std::pair<std::string, Inode>, Verdict> from_disk_;
};

}  // namespace kvmprof
