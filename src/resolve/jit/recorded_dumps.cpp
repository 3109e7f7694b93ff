#include "kvmprof/resolve/jit/recorded_dumps.h"

#include <algorithm>
#include <map>

#include "kvmprof/symbols/jit/jit_dump.h"
#include "kvmprof/symbols/jit/runtime_files.h"

#include "jit/jit_file_search.h"

namespace kvmprof::resolve {
namespace {

// By pid and start.
using DumpsOfRuns = std::map<std::pair<int32_t, uint64_t>, RecordedDump>;

void note_code_map(const perfdata::Record& record, const perfdata::Sideband& sideband,
                   ProcessRuns& runs, DumpsOfRuns& dumps) {
  const auto* const map = std::get_if<perfdata::MmapRecord>(&sideband.what);
  if (map == nullptr || map->mode != perfdata::CpuMode::User) return;
  const bool is_dump = symbols::is_jit_dump_path(map->path);
  if (!is_dump && !symbols::is_anonymous(map->path) &&
      !symbols::may_be_code_memory(map->path, map->flags))
    return;
  KeptMap kept{sideband.id, record.event, *map, std::string(map->path)};
  kept.map.path = {};
  RecordedDump& dump = dumps[{map->pid, runs.at(map->pid, record.time).start}];
  if (!is_dump) {
    dump.code_maps.push_back(std::move(kept));
  } else if (dump.announcement.path != kept.path) {
    dump.announcement = std::move(kept);
  }
}

}  // namespace

void for_each_recorded_dump(perfdata::RecordSource& source, const symbols::SearchPaths& paths,
                            Diagnostics& diagnostics,
                            const std::function<void(const RecordedDump&)>& visit) {
  ProcessRuns runs(diagnostics);
  DumpsOfRuns dumps;
  runs.survey(source, [&](const perfdata::Record& record, const perfdata::Sideband& sideband) {
    note_code_map(record, sideband, runs, dumps);
  });
  for (auto& [key, dump] : dumps) {
    if (dump.announcement.path.empty()) continue;
    const ProcessRun& run = runs.at(key.first, key.second);
    const uint64_t last = std::max(run.start + 1, run.end.value_or(runs.now() + 1)) - 1;
    const JitFileSearch search(source.metadata(), paths, runs, run, last, diagnostics);
    dump.file = search.open_dump();
    dump.plausible_times = search.plausible_dump_times();
    dump.end = run.end.value_or(UINT64_MAX);
    visit(dump);
    dump = {};
  }
}

}  // namespace kvmprof::resolve
