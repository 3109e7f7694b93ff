#include "files/hit_tracker.h"

#include <linux/perf_event.h>

#include <csignal>

namespace kvmprof::record {
namespace {

constexpr uint64_t kExited = UINT64_MAX;
constexpr size_t kMaxMappings = 4096;
constexpr int kPageShift = 12;

bool exists(int32_t pid) { return kill(pid, 0) == 0 || errno != ESRCH; }

}  // namespace

void HitTracker::add_mapping(int32_t pid, AddressRange range, MappedFile& file, uint64_t time) {
  if (file.hit) return;
  std::vector<Mapping>& mappings = not_yet_hit_[pid];
  const auto same = std::ranges::find_if(
      mappings, [&](const Mapping& other) { return other.file == &file && other.range == range; });
  if (same != mappings.end()) {
    same->time = std::max(same->time, time);
  } else if (mappings.size() < kMaxMappings) {
    mappings.push_back({.range = range, .file = &file, .time = time});
  } else {
    file.hit = true;
  }
  ++epoch_;
}

void HitTracker::add_fork(int32_t parent, int32_t child) {
  const auto found = not_yet_hit_.find(parent);
  if (found == not_yet_hit_.end()) return;
  // A copy, since the table may move. What the child has mapped may have reached us first.
  const std::vector<Mapping> inherited = found->second;
  std::vector<Mapping>& mappings = not_yet_hit_[child];
  mappings.insert(mappings.end(), inherited.begin(), inherited.end());
  ++epoch_;
}

void HitTracker::add_process(const ProcessChange& change) {
  if (change.kind == ProcessChange::Kind::Start) return add_fork(change.parent, change.pid);
  const bool is_exec = change.kind == ProcessChange::Kind::Exec;
  recent_departures_.push_back({.pid = change.pid, .time = is_exec ? change.time : kExited});
}

void HitTracker::add_sample(const perfdata::Sample& sample) {
  // Nobody knows yet which files the callers in a stack copy are in.
  if (!sample.user_stack.empty()) add_whole_process(sample.pid);
  // A guest's address counts as the VMM's, which it is for --guest-code.
  add_address(sample.mode == perfdata::CpuMode::Kernel ? perfdata::kHostMachine : sample.pid,
              sample.ip);
  // Taken for addresses, the count and the flags among the branches can only add hits.
  for (ByteReader words = sample.branch_stack; !words.at_end();) {
    const uint64_t word = words.u64();
    add_address(static_cast<int64_t>(word) < 0 ? perfdata::kHostMachine : sample.pid, word);
  }
  int32_t owner = sample.pid;
  for (ByteReader chain = sample.callchain; !chain.at_end();) {
    const uint64_t entry = chain.u64();
    if (entry < PERF_CONTEXT_MAX) {
      add_address(owner, entry);
    } else if (entry == perfdata::kDeferredContext) {
      add_whole_process(sample.pid);
      break;
    } else {
      owner = entry == PERF_CONTEXT_KERNEL ? perfdata::kHostMachine : sample.pid;
    }
  }
}

void HitTracker::add_whole_process(int32_t pid) {
  const auto found = not_yet_hit_.find(pid);
  if (found == not_yet_hit_.end()) return;
  for (const Mapping& mapping : found->second) mapping.file->hit = true;
  not_yet_hit_.erase(found);
}

// Runs for every frame of every sample, and nearly always ends at the comparison.
inline void HitTracker::add_address(int32_t pid, uint64_t address) {
  const Page page{.number = address >> kPageShift, .pid = pid, .epoch = epoch_};
  Page& slot = seen_[(page.number ^ static_cast<uint32_t>(pid)) % seen_.size()];
  if (slot == page) return;
  slot = page;
  add_page(page);
}

void HitTracker::add_page(const Page& page) {
  const auto found = not_yet_hit_.find(page.pid);
  if (found == not_yet_hit_.end()) return;
  const AddressRange whole_page = range_of(page.number << kPageShift, uint64_t{1} << kPageShift);
  for (const Mapping& mapping : found->second) {
    if (mapping.range.overlaps(whole_page)) mapping.file->hit = true;
  }
  std::erase_if(found->second, [](const Mapping& mapping) { return mapping.file->hit; });
}

void HitTracker::sweep() {
  for (const Departure& departure : due_departures_) {
    const auto found = not_yet_hit_.find(departure.pid);
    if (found == not_yet_hit_.end()) continue;
    if (departure.time != kExited) {
      std::erase_if(found->second, [&](const Mapping& old) { return old.time < departure.time; });
    } else if (exists(departure.pid)) {
      recent_departures_.push_back(departure);  // other threads outlive the main one
    } else {
      not_yet_hit_.erase(found);
    }
  }
  due_departures_ = std::exchange(recent_departures_, {});
}

void HitTracker::forget_unused_files() {
  for (auto& [pid, mappings] : not_yet_hit_) {
    std::erase_if(mappings, [](const Mapping& mapping) { return mapping.file->unused; });
  }
  absl::erase_if(not_yet_hit_, [](const auto& entry) { return entry.second.empty(); });
}

absl::flat_hash_set<const MappedFile*> HitTracker::files_in_reach() const {
  absl::flat_hash_set<const MappedFile*> files;
  for (const auto& [pid, mappings] : not_yet_hit_) {
    for (const Mapping& mapping : mappings) files.insert(mapping.file);
  }
  return files;
}

}  // namespace kvmprof::record
