#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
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
    Unconfirmed,  // nothing speaks against the file at that path, and nothing for it
    Replaced,     // it is provably another
    Changed,      // it was written after the recording
    Misfit,       // it has no segment that could have been mapped so
    OtherHost,    // it merely has the path of a file on another machine
    Ambiguous,    // the header's build id may be that of another file of that path
  };

  struct Verdict {
    BuildId build_id;
    Doubt doubt = Doubt::None;
    BuildId inferred;  // for a vdso without one on record: that of the running kernel's

    bool refuses_file() const { return doubt > Doubt::Unconfirmed; }
  };

  FileIdentities(perfdata::RecordSource& source, const symbols::SearchPaths& paths);

  void learn(const perfdata::FileIdentity& identity);
  // For a map without a build id of its own. `path` is as the table of build ids has it.
  Verdict identify(const std::string& path, const perfdata::MmapRecord& map);
  // Whether the recording's processes may be those that /proc shows now.
  bool may_be_running() const {
    return recorded_here_ && metadata_.file.pipe_format && search_paths_.symfs.empty();
  }
  // For a run without end, once very many files have come by. One that is mapped again after that
  // is judged as any without a build id.
  void forget_unless(const std::function<bool(const std::string&, const BuildId&)>& is_mapped);

 private:
  struct Path {
    std::vector<BuildId> listed;                 // by the header
    std::map<perfdata::Inode, BuildId> learned;  // from extensions
    perfdata::Inode first_inode;
    bool several_inodes = false;

    void add_inode(const perfdata::Inode& inode);
  };

  void look_for_several_inodes(perfdata::RecordSource& source);
  Verdict infer_vdso() const;
  Verdict choose_listed(const perfdata::MmapRecord& map, const Path& known) const;
  Doubt judge_without_build_id(const perfdata::MmapRecord& map) const;

  const perfdata::Metadata& metadata_;
  const symbols::SearchPaths& search_paths_;
  bool recorded_here_;
  size_t newly_met_ = 0;  // paths and identities, since some were last forgotten
  std::map<std::string, Path, std::less<>> paths_;
  // By the path, inode, offset and size of a map.
  std::map<std::tuple<std::string, perfdata::Inode, uint64_t, uint64_t>, Verdict> from_disk_;
};

}  // namespace kvmprof::resolve
