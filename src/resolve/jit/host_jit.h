#pragma once

#include "kvmprof/perfdata/read/record_source.h"

#include "jit/process_runs.h"
#include "store/dso_catalog.h"

namespace kvmprof::resolve {

// Names the code that the host's processes generate. Addresses are used again, so each function is
// a Dso of its own, and a frame gets the one of its sample's time.
//
// Names may lie anywhere in a recording, so a file is read through once more when its first sample
// in generated code comes up. A pipe makes do with the records so far.
class HostJit {
 public:
  struct Found {
    const Dso* dso = nullptr;  // none if the mapping is just the file that it seems
    uint64_t holds_until = UINT64_MAX;
  };

  HostJit(perfdata::RecordSource& source, DsoCatalog& catalog, const symbols::SearchPaths& paths)
      : source_(source), catalog_(catalog), paths_(paths), runs_(catalog.diagnostics()) {}

  void apply(const perfdata::Sideband& record);
  void apply(const perfdata::JitNames& names);

  // For an address in a mapping that may_be_generated.
  Found find(const Mapping& mapping, uint64_t address, int32_t pid, uint64_t time);
  // Changes when earlier answers may no longer hold.
  uint64_t revision() const { return revision_; }
  void forget_the_past() { runs_.forget_the_past(); }

 private:
  void survey();
  Found find_name(ProcessRun& own, const Mapping& mapping, uint64_t address, uint64_t time);
  const JitHistories& from_disk(ProcessRun& run, uint64_t time, const Dso& mapped);
  const Dso* dso_of(CodeHistory::Piece& piece, const ProcessRun& run, const CodeHistory& history,
                    const Dso& mapped);
  const Dso* nameless_dso(ProcessRun& run, uint64_t time, const Mapping& mapping);

  perfdata::RecordSource& source_;
  DsoCatalog& catalog_;
  const symbols::SearchPaths& paths_;
  ProcessRuns runs_;
  bool is_stream_ = !source_.can_be_read_again();
  bool is_surveyed_ = false;
  uint64_t revision_ = 0;
};

}  // namespace kvmprof::resolve
