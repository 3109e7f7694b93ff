#include "history/sample_history.h"

#include <algorithm>

#include "kvmprof/serve/serve_counters.h"

namespace kvmprof::serve {
namespace {

// Slices go whole, so this many make up a full history.
constexpr uint64_t kSlicesInBudget = 16;
constexpr size_t kSamplesNamedInAStep = 256;
constexpr uint64_t kSamplesToJudgeNames = 100;

}  // namespace

HeldTask HeldTask::imported_by(resolve::NameImporter& importer) const {
  HeldTask task = *this;
  for (Name* const name : {&task.comm, &task.guest_cgroup}) {
    if (*name) *name = importer.import_comm(*name);
  }
  return task;
}

// Without lines, all addresses in a function are one frame, and stacks are far fewer.
HistorySlice::HistorySlice(resolve::SymbolStore& epoch)
    : names(epoch.metadata(), {}, resolve::Lines::Skip, epoch.workers(), epoch.diagnostics()) {}

// A vector that grows is up to half empty.
uint64_t HistorySlice::bytes() const {
  return names.bytes() + (2 * sizeof(HeldSample) * sample_count) +
         (2 * sizeof(HeldTask) * tasks.size()) +
         (sizeof(decltype(by_owner)::value_type) * by_owner.capacity());
}

uint64_t SampleHistory::Entry::bytes() const {
  return slice->bytes() + (source ? sizeof(Arrival) * source->arrivals.size() : 0);
}

SampleHistory::SampleHistory(uint64_t max_bytes, const std::shared_ptr<resolve::SymbolStore>& epoch,
                             uint64_t now)
    : max_bytes_(max_bytes), diagnostics_(epoch->diagnostics()), start_(now) {
  start_slice(epoch);
}

// A late sample is dated anew, which keeps all in order and out of what was answered already.
void SampleHistory::add(const resolve::ResolvedSample& sample) {
  expect_none_before(sample.fields.time);
  const resolve::Task& task = sample.task;
  entries_.back().source->arrivals.push_back(
      {.sample = {.time = arrived_until_,
                  .period = sample.period,
                  .frame = sample.frame,
                  .stack = sample.stack,
                  .event = static_cast<uint32_t>(sample.event)},
       .task = {task.owner ? task.owner->id : resolve::MachineId::Host, task.side, task.guest_state,
                task.comm, task.guest_cgroup},
       .guest = task.vm});
}

bool SampleHistory::has_full_slice() const {
  return entries_.back().bytes() >= max_bytes_ / kSlicesInBudget;
}

void SampleHistory::start_slice(const std::shared_ptr<resolve::SymbolStore>& epoch) {
  if (!entries_.empty()) entries_.back().end = arrived_until_ + 1;
  auto slice = std::make_shared<HistorySlice>(*epoch);
  auto source = std::make_unique<Source>(epoch, resolve::NameImporter(*epoch, slice->names));
  entries_.push_back({std::move(slice), std::move(source)});
}

bool SampleHistory::name_some_before(uint64_t time) {
  size_t named = 0;
  for (Entry& entry : entries_) {
    if (!entry.source) continue;
    const std::deque<Arrival>& arrivals = entry.source->arrivals;
    for (; !arrivals.empty(); ++named) {
      if (named == kSamplesNamedInAStep || arrivals.front().sample.time >= time) return named > 0;
      name_first(*entry.source, *entry.slice);
    }
    if (&entry != &entries_.back()) let_go_of_source(entry);
  }
  return named > 0;
}

void SampleHistory::name_first(Source& source, HistorySlice& slice) {
  auto [sample, task, guest] = source.arrivals.front();
  source.arrivals.pop_front();
  resolve::Symbolizer& symbolizer = source.epoch->symbolizer();
  ++samples_taken_;
  if (symbolizer.function(symbolizer.site(sample.frame).function).symbol.empty())
    ++samples_without_name_;
  if (!has_judged_names_) source.coverage.add(sample.frame, guest);

  if (!guest) task.comm = source.epoch->comm_history().in_hindsight(task.comm);
  sample.task = slice.tasks.intern(task.imported_by(source.importer));
  sample.frame = source.importer.import(sample.frame);
  sample.stack = source.importer.import(sample.stack);
  slice.by_owner[task.owner].push_back(sample);
  ++slice.sample_count;
}

// Names are judged only once, since the share would differ each time.
void SampleHistory::let_go_of_source(Entry& entry) {
  if (!has_judged_names_ && entry.slice->sample_count >= kSamplesToJudgeNames) {
    entry.source->coverage.note_unnamed(*entry.source->epoch, diagnostics_);
    has_judged_names_ = true;
  }
  entry.source.reset();
}

void SampleHistory::forget_before(uint64_t time) {
  for (uint64_t held = bytes(); entries_.size() > 1; entries_.pop_front()) {
    const Entry& oldest = entries_.front();
    if (oldest.end > time) {
      if (held <= max_bytes_) return;
      diagnostics_.count(kHistoryCutShort, max_bytes_);
    }
    held -= oldest.bytes();
    start_ = std::max(start_, oldest.end);
  }
}

std::vector<SampleHistory::Stretch> SampleHistory::find(std::span<const resolve::MachineId> owners,
                                                        Range<uint64_t> times) const {
  std::vector<Stretch> stretches;
  for (const Entry& entry : entries_) {
    if (entry.end <= times.start) continue;
    for (const resolve::MachineId owner : owners) {
      const auto found = entry.slice->by_owner.find(owner);
      if (found == entry.slice->by_owner.end()) continue;
      const auto index_at = [&samples = found->second](uint64_t time) {
        return static_cast<size_t>(std::ranges::lower_bound(samples, time, {}, &HeldSample::time) -
                                   samples.begin());
      };
      const Range<size_t> indices{index_at(times.start), index_at(times.end)};
      if (!indices.empty()) stretches.push_back({entry.slice, owner, indices});
    }
  }
  return stretches;
}

uint64_t SampleHistory::bytes() const {
  uint64_t sum = 0;
  for (const Entry& entry : entries_) sum += entry.bytes();
  return sum;
}

}  // namespace kvmprof::serve
