#include "jit/process_runs.h"

#include <set>

#include "kvmprof/resolve/resolve_counters.h"
#include "kvmprof/symbols/jit/jit_dump.h"
#include "kvmprof/symbols/jit/runtime_files.h"

namespace kvmprof::resolve {
namespace {

// The entry of this pid with the last time up to the given one.
template <typename Map>
auto* last_of_pid(Map& map, int32_t pid, uint64_t time) {
  const auto last = std::make_reverse_iterator(map.upper_bound({pid, time}));
  return last == map.rend() || last->first.first != pid ? nullptr : &last->second;
}

}  // namespace

void ProcessRuns::apply(const perfdata::Sideband& record) {
  const uint64_t time = record.id.time;
  pass(time);
  if (const auto* const map = std::get_if<perfdata::MmapRecord>(&record.what)) {
    if (map->mode != perfdata::CpuMode::User) return;
    if (symbols::is_jit_dump_path(map->path)) {
      ProcessRun& run = at(map->pid, time);
      run.dump_path = map->path;
      run.dump_inode = map->inode;
    } else if (map->executable && (symbols::is_anonymous(map->path) ||
                                   symbols::may_be_code_memory(map->path, map->flags))) {
      at(map->pid, time).has_code = true;
    }
  } else if (const auto* const comm = std::get_if<perfdata::CommRecord>(&record.what)) {
    if (comm->exec) begin({.pid = comm->pid, .start = time, .saw_start = time != 0});
  } else if (const auto* const task = std::get_if<perfdata::TaskRecord>(&record.what)) {
    if (task->exit) {
      // The process ends with its last thread, which need not be the main one.
      ProcessRun* const run = last_of_pid(runs_, task->pid, time);
      if (run && time != 0 && (run->end || task->pid == task->tid)) run->end = time;
    } else if (task->pid == task->tid) {
      const bool is_new = !task->already_running;
      begin({.pid = task->pid,
             .parent = is_new ? task->parent_pid : 0,
             .start = time,
             .saw_start = is_new && time != 0});
    }
  }
}

void ProcessRuns::survey(perfdata::RecordSource& source, const Visitor& visit) {
  const perfdata::Metadata& metadata = source.metadata();
  for (perfdata::RecordBatch batch; source.read(batch);) {
    for (const perfdata::Record& record : batch.records) {
      if (record.type == perfdata::RecordType::Sample) {
        pass(record.time);
      } else if (record.type == perfdata::RecordType::Extension) {
        if (auto names = perfdata::decode_jit_names(record, metadata.order))
          apply(std::move(*names));
      } else if (const auto sideband = perfdata::decode_sideband(
                     record, metadata.events[record.event].attr, metadata.order)) {
        apply(*sideband);
        if (visit) visit(record, *sideband);
      }
    }
  }
}

void ProcessRuns::begin(ProcessRun run) {
  ProcessRun* const earlier = last_of_pid(runs_, run.pid, run.start);
  if (earlier && !earlier->end) earlier->end = run.start;
  const Key key{run.pid, run.start};
  runs_.insert_or_assign(key, std::move(run));
}

void ProcessRuns::apply(perfdata::JitNames names) {
  Kept& kept = kept_[{names.pid, names.time}];
  CodeHistory& history = names.is_from_dump ? kept.names.dump : kept.names.map;
  for (perfdata::JitNames::Entry& entry : std::exchange(names.entries, {})) {
    if (history.add(std::move(entry))) continue;
    diagnostics_.count(kJitNamesOverlap, names.pid);
    break;
  }
  kept.subject = std::move(names);
}

ProcessRun& ProcessRuns::at(int32_t pid, uint64_t time) {
  ProcessRun* const run = last_of_pid(runs_, pid, time);
  return run ? *run : runs_[{pid, 0}] = {.pid = pid};
}

const ProcessRuns::Kept* ProcessRuns::kept_for(const ProcessRun& run, uint64_t time) const {
  const Kept* const kept = last_of_pid(kept_, run.pid, time);
  return kept && kept->subject.time >= run.start ? kept : nullptr;
}

std::vector<const ProcessRun*> ProcessRuns::rivals_of(const ProcessRun& run) const {
  constexpr int kNearest = 64;  // on each side
  auto other = runs_.find({run.pid, run.start});
  for (int step = 0; step < kNearest && other != runs_.begin(); ++step) --other;
  std::vector<const ProcessRun*> rivals;
  for (int step = 0; step <= 2 * kNearest && other != runs_.end(); ++step, ++other) {
    const ProcessRun& rival = other->second;
    if (&rival != &run && rival.pid == run.pid && rival.has_code) rivals.push_back(&rival);
  }
  return rivals;
}

void ProcessRuns::forget_the_past() {
  constexpr uint64_t kAfterlifeNs = 2'000'000'000;
  const uint64_t settled = now_ - std::min(now_, kAfterlifeNs);
  std::set<const void*> needed;
  for (const auto& [key, living] : runs_) {
    if (living.end && *living.end < settled) continue;
    uint64_t time = living.end ? *living.end - 1 : now_;
    for (const ProcessRun* run = &living; run && needed.insert(run).second;) {
      const Kept* const kept = kept_for(*run, time);
      needed.insert(kept);
      time = run->start;
      run = last_of_pid(runs_, run->parent, time);
    }
  }
  std::erase_if(runs_, [&](const auto& entry) { return !needed.contains(&entry.second); });
  std::erase_if(kept_, [&](const auto& entry) {
    return entry.first.second < settled && !needed.contains(&entry.second);
  });
  for (auto& [key, kept] : kept_) {
    kept.names.dump.forget_before(settled);
    kept.names.map.forget_before(settled);
  }
}

}  // namespace kvmprof::resolve
