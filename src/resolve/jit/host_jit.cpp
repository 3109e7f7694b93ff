#include "jit/host_jit.h"

#include "kvmprof/perfdata/format/perf_names.h"
#include "kvmprof/symbols/jit/runtime_files.h"

#include "jit/jit_file_search.h"

namespace kvmprof::resolve {

void HostJit::apply(const perfdata::Sideband& record) {
  if (is_stream_) runs_.apply(record);
}

void HostJit::apply(const perfdata::JitNames& names) {
  if (!is_stream_) return;
  runs_.apply(names);
  ++revision_;
}

void HostJit::survey() {
  Diagnostics told_already;
  runs_.survey(*source_.read_again(told_already));
}

HostJit::Found HostJit::find(const Mapping& mapping, uint64_t address, int32_t pid, uint64_t time) {
  if (!is_stream_ && !std::exchange(is_surveyed_, true)) survey();
  runs_.pass(time);
  ProcessRun& own = runs_.at(pid, time);
  if (own.end) own.end = std::max(*own.end, time);  // other threads have outlived the main one
  Found found = find_name(own, mapping, address, time);
  if (!found.dso && mapping.dso->kind() == Dso::Kind::Jit)
    found.dso = nameless_dso(own, time, mapping);
  return found;
}

// In the run's own names, and then in those that its ancestors had at each fork.
HostJit::Found HostJit::find_name(ProcessRun& own, const Mapping& mapping, uint64_t address,
                                  uint64_t time) {
  constexpr int kMaxAncestors = 16;
  Found found;
  ProcessRun* run = &own;
  uint64_t asked = time;
  // True once a history knows the address.
  const auto ask = [&](const JitHistories& names) {
    for (const CodeHistory* const history : {&names.dump, &names.map}) {
      const CodeHistory::Answer answer = history->find(address, asked);
      if (run == &own) found.holds_until = std::min(found.holds_until, answer.holds_until);
      if (answer.piece) found.dso = dso_of(*answer.piece, *run, *history, *mapping.dso);
      if (answer.is_claimed) return true;
    }
    return false;
  };
  for (int step = 0; step < kMaxAncestors; ++step) {
    const ProcessRuns::Kept* const kept = runs_.kept_for(*run, asked);
    if ((kept && ask(kept->names)) || ask(from_disk(*run, asked, *mapping.dso))) break;
    // In a series of files, only the recorder still knows of the fork.
    const int32_t parent = kept && kept->subject.parent != 0 ? kept->subject.parent : run->parent;
    if (parent == 0) break;
    asked = parent == run->parent ? run->start : kept->subject.time;
    run = &runs_.at(parent, asked);
  }
  return found;
}

const JitHistories& HostJit::from_disk(ProcessRun& run, uint64_t time, const Dso& mapped) {
  if (run.from_disk) return *run.from_disk;
  JitHistories& names = run.from_disk.emplace();
  const std::shared_ptr<NoteGate>& gate = mapped.description().notes;
  const JitFileSearch search(source_.metadata(), paths_, runs_, run, time,
                             gate ? gate->diagnostics() : catalog_.diagnostics());
  run.has_file = search.read_dump(names.dump);
  run.has_file |= search.read_map(names.map);
  return names;
}

const Dso* HostJit::dso_of(CodeHistory::Piece& piece, const ProcessRun& run,
                           const CodeHistory& history, const Dso& mapped) {
  if (const Dso* const known = catalog_.keep(piece.dso)) return known;
  const bool is_dump = run.from_disk && &history == &run.from_disk->dump;
  const bool is_kept = !is_dump && !(run.from_disk && &history == &run.from_disk->map);
  const auto load = [range = piece.range, name = std::make_shared<const std::string>(piece.name)] {
    return Dso::Contents{.symbols = {std::make_shared<const symbols::SymbolTable>(
                             std::vector{symbols::Symbol(range, *name, true)}, name)}};
  };
  const Dso* const dso =
      catalog_.host_generated_dso(mapped, is_dump ? run.dump_path : symbols::jit_map_path(run.pid),
                                  perfdata::jit_name(run.pid), is_kept, load);
  piece.dso = dso->weak_from_this();
  return dso;
}

// A table, even an empty one, tells that the runtime does name its code.
const Dso* HostJit::nameless_dso(ProcessRun& run, uint64_t time, const Mapping& mapping) {
  if (const Dso* const known = catalog_.keep(run.nameless)) return known;
  const auto load = [this, pid = run.pid, start = run.start, time, has_file = run.has_file] {
    const ProcessRuns::Kept* const kept = runs_.kept_for({.pid = pid, .start = start}, time);
    if (!has_file && (!kept || kept->names.empty())) return Dso::Contents();
    symbols::SymbolTableBuilder builder;
    // In a pipe, names may have come since their samples did.
    if (is_stream_ && kept)
      (kept->names.dump.empty() ? kept->names.map : kept->names.dump).add_sole_names(builder);
    return Dso::Contents{
        .symbols = {std::make_shared<const symbols::SymbolTable>(std::move(builder).build())}};
  };
  const Dso::Description& mapped = mapping.dso->description();
  const Dso* const dso =
      catalog_.host_generated_dso(*mapping.dso, *mapped.path, *mapped.short_name, true, load);
  run.nameless = dso->weak_from_this();
  return dso;
}

}  // namespace kvmprof::resolve
