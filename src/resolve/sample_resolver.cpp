#include "kvmprof/resolve/sample_resolver.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <array>
#include <utility>

#include "kvmprof/base/overloaded.h"
#include "kvmprof/base/prefetch.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/header/off_cpu_events.h"
#include "kvmprof/perfdata/read/counter_gains.h"
#include "kvmprof/resolve/merge/origins.h"
#include "kvmprof/resolve/resolve_counters.h"
#include "kvmprof/resolve/surroundings.h"

#include "backlog.h"
#include "branches/lbr_stacks.h"
#include "event_switch.h"
#include "lasting_waits.h"
#include "machines/machines.h"
#include "shown_samples.h"
#include "stack_builder.h"
#include "symbol_preloader.h"
#include "traces/trace_replay.h"
#include "user_stacks.h"

namespace kvmprof::resolve {
namespace {

using perfdata::Record;

// So many samples are delivered together, so that their look-ups wait for memory at the same time.
constexpr size_t kSamplesAtOnce = 32;

bool is_copy_of_file(const perfdata::Extension& extension) {
  return std::holds_alternative<perfdata::GuestFileExcerpt>(extension) ||
         std::holds_alternative<perfdata::GuestFileCode>(extension);
}

}  // namespace

class SampleResolver::Implementation {
 public:
  Implementation(std::unique_ptr<perfdata::RecordSource> source, ResolverSettings settings,
                 Diagnostics& diagnostics)
      : settings_(std::move(settings)),
        diagnostics_(diagnostics),
        source_(std::move(source)),
        machines_(*source_, *store_, settings_, diagnostics),
        user_stacks_(metadata_, settings_, workers_.count(), diagnostics) {
    if (!trace_plan_) return;
    traces_.emplace(*trace_plan_, metadata_, machines_,
                    TracedCode(settings_.kernel_files.recording_folder, diagnostics),
                    TraceSampler(*trace_plan_, *stack_builder_,
                                 std::bind_front(&Implementation::deliver_traced, this)));
  }

  void run(SampleSink& sink) {
    // In the pipe format, a file's build id may come after its samples.
    if (sink.names_at_the_end() && !sink.focus() && !metadata_.file.pipe_format)
      preloader_.emplace(machines_, workers_);
    deliver_batches(SIZE_MAX, sink);
    if (traces_) traces_->finish(sink, diagnostics_);
    SampleVisitor repeats([&](const ResolvedSample& wait) { hand_over(wait, sink); });
    lasting_waits_.settle(repeats);
    tell_progress(true);
    if (!settings_.kernel_files.offered_to_several) {
      if (!sink.has_enough()) note_unused(machines_.guests().unused_roots(), diagnostics_);
      note_unused(machines_.finder().unused_files(), diagnostics_);
    }
    shown_.note_stacks(user_stacks_.copy_size(), diagnostics_);
    note_guessed_stacks();
    note_losses();
  }

  bool catch_up(SampleSink& sink) {
    constexpr size_t kBatchesAtOnce = 4;
    source_->stop_waiting();
    const size_t batches = deliver_batches(kBatchesAtOnce, sink);
    note_guessed_stacks();
    if (lost_records_ > 0) diagnostics_.count(kRecordsAreBeingLost);
    return batches == kBatchesAtOnce;
  }

  void start_epoch() {
    const std::shared_ptr<SymbolStore> earlier = std::exchange(store_, make_store());
    store_->add_lost_samples(earlier->lost_samples());
    machines_.move_to(*store_);
    lasting_waits_.move(*earlier, *store_);
    stack_builder_.emplace(store_->stacks(), machines_.host_jit(), settings_.max_stack);
    user_stacks_.forget_rules();
    shown_.forget_stacks();
  }

 private:
  friend SampleResolver;

  std::shared_ptr<SymbolStore> make_store() {
    return std::make_shared<SymbolStore>(metadata_, settings_.naming, workers_, diagnostics_);
  }

  // While the workers read ahead and unwind one batch, this thread delivers the one before and
  // takes in the next.
  size_t deliver_batches(size_t limit, SampleSink& sink) {
    shown_.focus_on(sink.focus(), store_->stacks());
    event_switch_.focus_on(sink);
    size_t count = 0;
    for (bool more = true; more || !unwinding_.empty();) {
      const auto meanwhile = [&] {
        deliver_backlog(filling_, sink);
        more = more && count < limit && !sink.has_enough() && source_->read(filling_.batch);
        if (!more) return;
        ++count;
        traces_ ? take_in_among_traces(filling_.batch.records, sink)
                : take_in(filling_.batch.records, sink);
      };
      share_out(unwinding_, meanwhile);
      machines_.commit_copies();
      std::swap(filling_, unwinding_);
      tell_progress(false);
    }
    deliver_backlog(filling_, sink);
    return count;
  }

  void tell_progress(bool finished) {
    constexpr uint64_t kLargeFile = uint64_t{8} << 20;
    if (!settings_.on_progress) return;
    const perfdata::ReadStatistics read = source_->statistics();
    if (read.bytes_total < kLargeFile) return;
    const auto share = static_cast<unsigned>(
        finished ? 100 : std::min(percent(read.bytes_read, read.bytes_total), 99.0));
    if (std::exchange(percent_told_, share) != share) settings_.on_progress(share);
  }

  void share_out(Backlog& pending, const std::function<void()>& meanwhile) {
    constexpr size_t kRecordsPerItem = 16;
    const size_t count = pending.items().size();
    const auto unwind_item = [&](size_t item, size_t worker) {
      const size_t first = item * kRecordsPerItem;
      unwind_all(pending.items().subspan(first, std::min(kRecordsPerItem, count - first)), worker);
    };
    const size_t reads = metadata_.file.pipe_format || workers_.count() == 1 ? 0 : 1;
    const auto do_item = [&](size_t item, size_t worker) {
      item < reads ? source_->read_ahead() : unwind_item(item - reads, worker);
    };
    workers_.for_each(reads + ((count + kRecordsPerItem - 1) / kRecordsPerItem), do_item,
                      meanwhile);
  }

  void unwind_all(std::span<Backlog::Item> items, size_t worker) {
    for (size_t index = 0; index < items.size(); ++index) {
      auto* const sample = std::get_if<PendingSample>(&items[index]);
      if (sample == nullptr || !needs_unwinding(*sample)) continue;
      if (index + 1 < items.size()) {
        if (const auto* const next = std::get_if<PendingSample>(&items[index + 1]))
          UserStacks::prefetch(next->fields);
      }
      sample->stack_end = user_stacks_.unwind(sample->fields, attr_of(*sample->record),
                                              sample->spaces, worker, sample->unwound);
    }
  }

  // A trace's samples come between the records, so none of those may wait for a worker.
  void take_in_among_traces(std::span<const Record> records, SampleSink& sink) {
    for (; !records.empty(); records = records.subspan(1)) {
      traces_->catch_up_with(records.front(), sink);
      if (!handle(records.front(), records.subspan(1), sink)) ++damaged_records_;
      unwind_all(filling_.items(), 0);
      deliver_backlog(filling_, sink);
    }
  }

  void take_in(std::span<const Record> records, SampleSink& sink) {
    constexpr size_t kFetchedAhead = 8;  // the bytes are in the cache of the CPU that read them
    while (!records.empty()) {
      if (records.size() > kFetchedAhead) prefetch_line(records[kFetchedAhead].body.data());
      const Record& record = records.front();
      records = records.subspan(1);
      if (record.type != perfdata::RecordType::Sample || filling_.items().size() >= kSamplesAtOnce)
        deliver_if_ready(sink);
      if (!handle(record, records, sink)) ++damaged_records_;
    }
    deliver_if_ready(sink);
  }

  bool handle(const Record& record, std::span<const Record> upcoming, SampleSink& sink) {
    if (record.type == perfdata::RecordType::Sample) return handle_sample(record, upcoming);
    if (record.type == perfdata::RecordType::Extension) {
      auto extension = perfdata::decode_extension(record, metadata_.order);
      if (!extension) return false;
      machines_.apply(*extension, record);
      if (!waits_for_workers() && is_copy_of_file(*extension)) machines_.commit_copies();
      pass_on(PendingExtension{std::move(*extension), record.time}, sink);
      return true;
    }
    if (record.type == perfdata::kVerbatimType) {
      ResolvedVerbatim verbatim{perfdata::open_verbatim(record, metadata_)};
      verbatim.comm = machines_.comm_of(verbatim.id);
      verbatim.host_kernel = &machines_.host_kernel();
      pass_on(verbatim, sink);
      return true;
    }
    if (record.type == perfdata::RecordType::IdIndex) {
      counter_gains_.learn_ids(ByteReader(record.body, metadata_.order));
      return true;
    }
    const auto sideband = perfdata::decode_sideband(record, attr_of(record), metadata_.order);
    if (!sideband) return false;
    machines_.apply(*sideband);
    if (const auto* lost = std::get_if<perfdata::LostRecord>(&sideband->what)) {
      store_->add_lost_samples(lost->only_samples ? lost->count : 0);
      lost_records_ += lost->only_samples ? 0 : lost->count;
    }
    pass_on(PendingSideband{&record, *sideband, machines_.comm_of(*sideband)}, sink);
    return true;
  }

  void pass_on(auto pending, SampleSink& sink) {
    waits_for_workers() ? filling_.add(std::move(pending)) : deliver(pending, sink);
  }

  bool handle_sample(const Record& record, std::span<const Record> upcoming) {
    // A wait may go on for longer than samples are skipped, and so does a counter.
    if (skips_samples_ && metadata_.events[record.event].name != perfdata::kGuestOffCpuEvent &&
        !attr_of(record).samples(PERF_SAMPLE_READ))
      return true;
    PendingSample& sample = filling_.next_sample();
    if (!perfdata::decode_sample(record, attr_of(record), metadata_.order, sample.fields))
      return false;
    sample.record = &record;
    sample.stack_end = StackEnd::NotUnwound;
    sample.unwound.clear();
    sample.is_resolved = settings_.resolved == Resolved::All ||
                         machines_.exit_sites().move_into_guest(record.event, sample.fields);
    if (sample.is_resolved) {
      machines_.identify(sample.fields, upcoming, sample.task, sample.spaces);
      sample.task.origin = origin_;
      sample.place = stack_builder_->locate(sample.fields, sample.spaces);
    }
    filling_.has_stack_copies |= needs_unwinding(sample);
    filling_.add_sample();
    return true;
  }

  void deliver_if_ready(SampleSink& sink) {
    if (!waits_for_workers()) deliver_backlog(filling_, sink);
  }

  void deliver_backlog(Backlog& backlog, SampleSink& sink) {
    for (std::span<const Backlog::Item> rest = backlog.items(); !rest.empty();) {
      const std::span<const Backlog::Item> some = rest.first(std::min(rest.size(), kSamplesAtOnce));
      rest = rest.subspan(some.size());
      announce(some, sink);
      for (const Backlog::Item& item : some)
        std::visit([&](const auto& pending) { deliver(pending, sink); }, item);
    }
    backlog.clear();
  }

  void announce(std::span<const Backlog::Item> items, SampleSink& sink) {
    std::array<FrameId, kSamplesAtOnce> frames{};
    size_t count = 0;
    for (const Backlog::Item& item : items) {
      const auto* const sample = std::get_if<PendingSample>(&item);
      if (sample == nullptr || !sample->is_resolved) continue;
      if (const auto frame = stack_builder_->guess_frame(sample->place)) frames[count++] = *frame;
    }
    sink.expect(std::span(frames).first(count));
  }

  void deliver(const ResolvedVerbatim& verbatim, SampleSink& sink) {
    if (onlooker_) onlooker_->on_verbatim(verbatim);
    sink.on_verbatim(verbatim);
  }

  void deliver(const PendingSideband& pending, SampleSink& sink) {
    counter_gains_.apply(pending.decoded);
    sink.on_sideband(*pending.record, pending.decoded, pending.comm);
  }

  void deliver(const PendingExtension& pending, SampleSink& sink) {
    const auto& [extension, time] = pending;
    sink.on_extension(extension, time);
    if (const auto* const look = std::get_if<perfdata::GuestLook>(&extension)) {
      SampleVisitor repeats([&](const ResolvedSample& wait) { hand_over(wait, sink); });
      lasting_waits_.apply(*look, time, skips_samples_ ? nullptr : &repeats);
    }
  }

  void deliver(const PendingSample& pending, SampleSink& sink) {
    const auto& [record, fields, is_resolved, task, spaces, place, stack_end, unwound] = pending;
    ++samples_;
    if (!is_resolved)
      return sink.on_sample({fields, record->event, fields.period, {}, {}, StackId::Empty});

    const perfdata::Attr& attr = attr_of(*record);
    const bool has_stack = settings_.stacks && attr.samples(PERF_SAMPLE_CALLCHAIN);
    ResolvedSample sample{fields,
                          record->event,
                          fields.period,
                          task,
                          stack_builder_->frame_in(place.mapping, fields.ip, fields.mode, fields),
                          has_stack ? stack_of(fields, attr, unwound, spaces) : StackId::Empty,
                          task.vm ? &machines_.host_kernel() : &spaces.kernel};
    const Surroundings surroundings(
        fields, attr, spaces, task.vm ? machines_.host_kernel() : spaces.kernel, *stack_builder_);
    sample.surroundings = &surroundings;
    if (task.wait_goes_on) lasting_waits_.add(sample);
    // A wait without a period is there only to go on.
    if (task.wait_goes_on && sample.period == 0) return shown_.add(sample, stack_end);
    if (attr.samples(PERF_SAMPLE_READ)) return deliver_gains(sample, attr, stack_end, sink);
    if (!skips_samples_) hand_over(sample, sink, stack_end);
  }

  void deliver_traced(size_t event, const perfdata::Sample& fields, const TracedContext& view,
                      const TraceDetail& detail, SampleSink& sink) {
    const bool has_stack = settings_.stacks && !fields.callchain.at_end();
    const Surroundings surroundings(fields, metadata_.events[event].attr, view.spaces,
                                    machines_.host_kernel(), *stack_builder_);
    Task task = view.task;
    task.origin = origin_;
    hand_over({.fields = fields,
               .event = event,
               .period = fields.period,
               .task = task,
               .frame = stack_builder_->frame_at(fields.ip, fields.mode, fields, view.spaces),
               .stack = has_stack ? stack_builder_->stack(fields, {}, view.spaces) : StackId::Empty,
               .trace = &detail,
               .surroundings = &surroundings},
              sink);
  }

  StackId stack_of(const perfdata::Sample& fields, const perfdata::Attr& attr,
                   std::span<const uint64_t> unwound, const AddressSpaces& spaces) {
    if (!unwound.empty() || !perfdata::has_branch_call_stack(attr))
      return stack_builder_->stack(fields, unwound, spaces);
    return stack_builder_->stack(fields, lbr_stacks_.read(fields, attr), spaces,
                                 FrameRole::Executing);
  }

  // The sample speaks for each event whose counter it read, with what that gained as its period.
  void deliver_gains(ResolvedSample sample, const perfdata::Attr& attr, StackEnd stack_end,
                     SampleSink& sink) {
    for (const auto& [id, gain] : counter_gains_.take(sample.fields, attr)) {
      const auto event = source_->event_with_id(id);
      if (!event || gain == 0 || skips_samples_) continue;
      sample.event = *event;
      sample.period = gain;
      hand_over(sample, sink, stack_end);
    }
  }

  void hand_over(const ResolvedSample& sample, SampleSink& sink,
                 StackEnd stack_end = StackEnd::NotUnwound) {
    if (onlooker_) onlooker_->on_sample(sample);
    if (!event_switch_.passes(sample)) return;
    shown_.add(sample, stack_end);
    if (preloader_) preloader_->add(store_->stacks().frames[sample.frame].dso);
    sink.on_sample(sample);
  }

  bool needs_unwinding(const PendingSample& sample) const {
    return sample.is_resolved && user_stacks_.can_unwind(sample.fields, attr_of(*sample.record));
  }

  bool waits_for_workers() const { return filling_.has_stack_copies || !unwinding_.empty(); }

  const perfdata::Attr& attr_of(const Record& record) const {
    return metadata_.events[record.event].attr;
  }

  void note_guessed_stacks() {
    for (const RecordedVm* vm : store_->vms()) {
      if (settings_.stacks && vm->guessed_stacks)
        machines_.catalog().diagnostics_of(*vm).count(kGuessedStacks, vm->label);
    }
  }

  void note_losses() {
    // perf reports an overflow twice: as it happens, and again as a total at the end.
    if (const uint64_t lost = std::max(store_->lost_samples(), lost_records_); lost > 0) {
      diagnostics_.count(kRecordsWereLost, lost, percent(lost, lost + samples_));
    }
    if (damaged_records_ > 0) diagnostics_.count(kUndecodedRecords, damaged_records_);
    if (counter_gains_.breaks() > 0) diagnostics_.count(kBrokenCounts, counter_gains_.breaks());
  }

  ResolverSettings settings_;
  Diagnostics& diagnostics_;
  std::unique_ptr<perfdata::RecordSource> source_;
  // This adds events, and so comes before all that looks at them.
  std::optional<TracePlan> trace_plan_ = plan_traces(*source_, settings_.trace, diagnostics_);
  const perfdata::Metadata& metadata_ = source_->metadata();
  Origins origins_;
  const Origin* origin_ = origins_.of(metadata_);
  EventSwitch event_switch_{settings_.event_switch, metadata_};
  SampleSink* onlooker_ = nullptr;
  Workers workers_{settings_.jobs};
  std::shared_ptr<SymbolStore> store_ = make_store();
  Machines machines_;
  UserStacks user_stacks_;
  LbrStacks lbr_stacks_{metadata_, settings_.stitches_lbr, settings_.max_stack};
  ShownSamples shown_{machines_.catalog()};
  LastingWaits lasting_waits_;
  std::optional<StackBuilder> stack_builder_{std::in_place, store_->stacks(), machines_.host_jit(),
                                             settings_.max_stack};
  perfdata::CounterGains counter_gains_{metadata_.events};
  std::optional<TraceReplay> traces_;
  std::optional<SymbolPreloader> preloader_;
  Backlog filling_;
  Backlog unwinding_;
  std::optional<unsigned> percent_told_;
  bool skips_samples_ = false;
  uint64_t samples_ = 0;
  uint64_t lost_records_ = 0;
  uint64_t damaged_records_ = 0;
};

SampleResolver::SampleResolver(std::unique_ptr<perfdata::RecordSource> source,
                               const ResolverSettings& settings, Diagnostics& diagnostics)
    : implementation_(std::make_unique<Implementation>(std::move(source), settings, diagnostics)) {}

SampleResolver::~SampleResolver() = default;

const perfdata::RecordSource& SampleResolver::source() const { return *implementation_->source_; }

void SampleResolver::set_onlooker(SampleSink& onlooker) { implementation_->onlooker_ = &onlooker; }

void SampleResolver::run(SampleSink& sink) { implementation_->run(sink); }

unwind::StopCounts SampleResolver::unwind_stops() const {
  return implementation_->user_stacks_.stops();
}

std::vector<const Dso*> SampleResolver::guest_files() const {
  return implementation_->machines_.catalog().guest_files();
}

ksyms::UnusedGuestFiles SampleResolver::unused_guest_files() const {
  const Machines& machines = implementation_->machines_;
  ksyms::UnusedGuestFiles unused = machines.guests().unused_roots();
  std::ranges::move(machines.finder().unused_files(), std::back_inserter(unused));
  return unused;
}

bool SampleResolver::catch_up(SampleSink& sink) { return implementation_->catch_up(sink); }

void SampleResolver::skip_samples(bool skip) { implementation_->skips_samples_ = skip; }

const std::shared_ptr<SymbolStore>& SampleResolver::epoch() const {
  return implementation_->store_;
}

void SampleResolver::start_epoch() { implementation_->start_epoch(); }

}  // namespace kvmprof::resolve
