#pragma once

#include <map>
#include <optional>
#include <string>

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/read/record_source.h"

#include "jit/code_history.h"

namespace kvmprof::resolve {

struct JitHistories {
  bool empty() const { return dump.empty() && map.empty(); }

  CodeHistory dump{true};
  CodeHistory map{false};
};

// One program in one process of the host: from a fork or an exec to the next.
struct ProcessRun {
  int32_t pid = 0;
  int32_t parent = 0;  // whose code it has, as that was at `start`
  uint64_t start = 0;
  bool saw_start = false;
  std::optional<uint64_t> end;
  bool has_code = false;  // it has mapped some that may be generated
  std::string dump_path;
  perfdata::Inode dump_inode;

  // These are filled when a sample needs them.
  std::optional<JitHistories> from_disk;
  bool has_file = false;
  std::weak_ptr<const Dso> nameless;
};

// What a recording says about the host's processes and their generated code. It may be asked about
// any time, since a runtime can name code long after it ran.
class ProcessRuns {
 public:
  struct Kept {
    perfdata::JitNames subject;  // without entries
    JitHistories names;
  };

  explicit ProcessRuns(Diagnostics& diagnostics) : diagnostics_(diagnostics) {}

  void apply(const perfdata::Sideband& record);
  void apply(perfdata::JitNames names);
  // Applies a whole recording, and shows `visit` each side-band record that has taken effect.
  using Visitor = std::function<void(const perfdata::Record&, const perfdata::Sideband&)>;
  void survey(perfdata::RecordSource& source, const Visitor& visit = {});
  void pass(uint64_t time) { now_ = std::max(now_, time); }
  uint64_t now() const { return now_; }

  ProcessRun& at(int32_t pid, uint64_t time);
  // What the recorder kept for the run, if it had begun to by this time.
  const Kept* kept_for(const ProcessRun& run, uint64_t time) const;
  // The others with its pid that have generated code.
  std::vector<const ProcessRun*> rivals_of(const ProcessRun& run) const;
  void forget_the_past();

 private:
  using Key = std::pair<int32_t, uint64_t>;  // a pid and a time

  void begin(ProcessRun run);

  Diagnostics& diagnostics_;
  std::map<Key, ProcessRun> runs_;
  std::map<Key, Kept> kept_;
  uint64_t now_ = 0;
};

}  // namespace kvmprof::resolve
