#include "kvmprof/resolve/session.h"

#include <algorithm>
#include <utility>

#include "kvmprof/base/text.h"

#include "machines/machines.h"
#include "sample_emitter.h"
#include "unwind_batch.h"
#include "user_stacks.h"

namespace kvmprof::resolve {

class Session::Implementation {
 public:
  Implementation(const std::string& path, SessionSettings settings, Diagnostics& diagnostics)
      : settings_(std::move(settings)),
        diagnostics_(diagnostics),
        reader_(path, diagnostics),
        metadata_(reader_.metadata()),
        machines_(reader_, settings_, diagnostics),
        workers_(settings_.jobs),
        user_stacks_(metadata_, settings_, workers_.count(), diagnostics),
        emitter_(reader_, settings_, stacks_),
        symbolizer_(std::in_place, stacks_, settings_.naming, workers_) {}

  void run(SampleSink& sink) {
    deliver_batches(SIZE_MAX, sink);
    tell_progress(true);
    if (!sink.has_enough()) machines_.guests().check_roots(settings_.kernel_files);
    machines_.note_unused_files();
    user_stacks_.note_unfinished(diagnostics_);
    note_guessed_stacks();
    note_losses();
  }

  bool catch_up(SampleSink& sink) {
    constexpr size_t kBatchesAtOnce = 4;
    reader_.stop_waiting();
    const size_t batches = deliver_batches(kBatchesAtOnce, sink);
    note_guessed_stacks();
    if (lost_records_ > 0)
      diagnostics_.add("records are being lost; a larger -m or a lower -F would help");
    return batches == kBatchesAtOnce;
  }

  void renew(const std::function<void(TableCompactor&)>& carry_over) {
    machines_.renew(stacks_, carry_over);
    emitter_.forget_last_stacks();
    user_stacks_.forget_rules();
    symbolizer_.emplace(stacks_, settings_.naming, workers_);
  }

 private:
  friend Session;

  // While the workers read ahead and unwind one batch, this thread delivers the one before and
  // takes in the next.
  size_t deliver_batches(size_t limit, SampleSink& sink) {
    size_t count = 0;
    for (bool more = true; more || !unwinding_.waiting.empty();) {
      const auto meanwhile = [&] {
        emitter_.deliver(filling_, sink);
        more = more && count < limit && !sink.has_enough() && reader_.read(filling_.batch);
        if (!more) return;
        ++count;
        take_in(filling_.batch.records, sink);
      };
      share_out(unwinding_, meanwhile);
      std::swap(filling_, unwinding_);
      tell_progress(false);
    }
    emitter_.deliver(filling_, sink);
    return count;
  }

  void tell_progress(bool finished) {
    constexpr uint64_t kLargeFile = uint64_t{8} << 20;
    if (!settings_.on_progress) return;
    const perfdata::ReadStatistics& read = reader_.statistics();
    if (read.bytes_total < kLargeFile) return;
    const auto share = static_cast<unsigned>(
        finished ? 100 : std::min(percent(read.bytes_read, read.bytes_total), 99.0));
    if (std::exchange(percent_told_, share) != share) settings_.on_progress(share);
  }

  void share_out(UnwindBatch& backlog, const std::function<void()>& meanwhile) {
    constexpr size_t kRecordsPerItem = 16;
    const size_t count = backlog.waiting.size();
    if (backlog.unwound.size() < count) backlog.unwound.resize(count);
    const auto unwind_item = [&](size_t item, size_t worker) {
      const size_t first = item * kRecordsPerItem;
      for (size_t index = first; index < std::min(first + kRecordsPerItem, count); ++index) {
        backlog.unwound[index].clear();
        const auto* const sample = std::get_if<PendingSample>(&backlog.waiting[index]);
        if (sample == nullptr || !needs_unwinding(*sample)) continue;
        user_stacks_.unwind(sample->fields, attr_of(*sample->record), sample->spaces.user, worker,
                            backlog.unwound[index]);
      }
    };
    const size_t reads = metadata_.file.pipe_format || workers_.count() == 1 ? 0 : 1;
    const auto do_item = [&](size_t item, size_t worker) {
      item < reads ? reader_.read_ahead() : unwind_item(item - reads, worker);
    };
    workers_.for_each(reads + ((count + kRecordsPerItem - 1) / kRecordsPerItem), do_item,
                      meanwhile);
  }

  void take_in(std::span<const perfdata::Record> records, SampleSink& sink) {
    constexpr size_t kFetchedAhead = 8;  // the bytes are in the cache of the CPU that read them
    while (!records.empty()) {
      if (records.size() > kFetchedAhead) __builtin_prefetch(records[kFetchedAhead].body.data());
      const perfdata::Record& record = records.front();
      records = records.subspan(1);
      if (!handle(record, records, sink)) ++damaged_records_;
    }
  }

  bool handle(const perfdata::Record& record, std::span<const perfdata::Record> upcoming,
              SampleSink& sink) {
    if (record.type == perfdata::RecordType::Sample) return handle_sample(record, upcoming, sink);
    if (record.type == perfdata::RecordType::Extension) {
      const auto extension = perfdata::decode_extension(record, metadata_.order);
      if (!extension) return false;
      machines_.apply(*extension, record.time);
      sink.on_extension(*extension, record.time);
      return true;
    }
    const auto sideband = perfdata::decode_sideband(record, attr_of(record), metadata_.order);
    if (!sideband) return false;
    machines_.apply(*sideband);
    if (const auto* lost = std::get_if<perfdata::LostRecord>(&sideband->what)) {
      (lost->only_samples ? lost_samples_ : lost_records_) += lost->count;
    }
    const Name comm = machines_.comm_of(*sideband);
    if (anything_waits()) {
      filling_.waiting.emplace_back(PendingSideband{&record, *sideband, comm});
    } else {
      sink.on_sideband(record, *sideband, comm);
    }
    return true;
  }

  bool handle_sample(const perfdata::Record& record, std::span<const perfdata::Record> upcoming,
                     SampleSink& sink) {
    if (skips_samples_) return true;
    if (!perfdata::decode_sample(record, attr_of(record), metadata_.order, sample_.fields))
      return false;
    if (settings_.resolved != Resolved::All &&
        !machines_.exit_sites().move_into_guest(record.event, sample_.fields)) {
      emitter_.deliver_fields(sample_.fields, record.event, sink);
      return true;
    }
    sample_.record = &record;
    sample_.task = machines_.identify(sample_.fields, upcoming, sample_.spaces);
    if (needs_unwinding(sample_) || anything_waits()) {
      filling_.waiting.emplace_back(sample_);
    } else {
      emitter_.deliver(sample_, {}, sink);
    }
    return true;
  }

  bool needs_unwinding(const PendingSample& sample) const {
    return user_stacks_.can_unwind(sample.fields, attr_of(*sample.record));
  }

  bool anything_waits() const { return !filling_.waiting.empty() || !unwinding_.waiting.empty(); }

  const perfdata::Attr& attr_of(const perfdata::Record& record) const {
    return metadata_.events[record.event].attr;
  }

  void note_guessed_stacks() {
    for (const RecordedVm* vm : machines_.guests().sampled_vms()) {
      if (!settings_.stacks || !vm->guessed_stacks) continue;
      diagnostics_.add(
          "the stacks of {} are guesses: they were found by scanning, and may hold stale callers",
          vm->label);
    }
  }

  void note_losses() {
    // perf reports an overflow twice: as it happens, and again as a total at the end.
    if (const uint64_t lost = std::max(lost_samples_, lost_records_); lost > 0) {
      diagnostics_.add(
          "{} ({:.1f}%) were lost while recording; a larger -m or a lower -F would help",
          count_of(lost, "record"), percent(lost, lost + emitter_.samples()));
    }
    if (damaged_records_ > 0) {
      diagnostics_.add("skipped {}", count_of(damaged_records_, "damaged record"));
    }
  }

  SessionSettings settings_;
  Diagnostics& diagnostics_;
  perfdata::Reader reader_;
  const perfdata::Metadata& metadata_;
  Machines machines_;
  Workers workers_;
  Stacks stacks_;
  UserStacks user_stacks_;
  SampleEmitter emitter_;
  std::optional<Symbolizer> symbolizer_;
  PendingSample sample_;  // kept, since assigning an unchanged address space costs nothing
  UnwindBatch filling_;
  UnwindBatch unwinding_;
  std::optional<unsigned> percent_told_;
  bool skips_samples_ = false;
  uint64_t lost_samples_ = 0;
  uint64_t lost_records_ = 0;
  uint64_t damaged_records_ = 0;
};

Session::Session(const std::string& path, const SessionSettings& settings, Diagnostics& diagnostics)
    : implementation_(std::make_unique<Implementation>(path, settings, diagnostics)) {}

Session::~Session() = default;

const perfdata::Reader& Session::reader() const { return implementation_->reader_; }

const Stacks& Session::stacks() const { return implementation_->stacks_; }

Symbolizer& Session::symbolizer() { return *implementation_->symbolizer_; }

Workers& Session::workers() { return implementation_->workers_; }

Diagnostics& Session::diagnostics() { return implementation_->diagnostics_; }

std::optional<perfdata::KernelFunction> Session::kernel_function_at(uint64_t address) const {
  const AddressSpace* const earlier = implementation_->emitter_.earlier_host_kernel();
  const Mapping* mapping =
      (earlier ? *earlier : implementation_->machines_.host_kernel()).find(address);
  if (mapping == nullptr) return std::nullopt;
  const std::optional<Dso::Hit> hit = mapping->dso->symbol_at(mapping->place_of(address));
  if (!hit) return std::nullopt;
  return perfdata::KernelFunction{hit->symbol->name(), address - hit->offset};
}

const RecordedVm& Session::vm_of(int32_t pid) { return implementation_->machines_.vm_of(pid); }

void Session::run(SampleSink& sink) { implementation_->run(sink); }

bool Session::catch_up(SampleSink& sink) { return implementation_->catch_up(sink); }

void Session::skip_samples(bool skip) { implementation_->skips_samples_ = skip; }

void Session::renew(const std::function<void(TableCompactor&)>& carry_over) {
  implementation_->renew(carry_over);
}

uint64_t Session::lost_samples() const { return implementation_->lost_samples_; }

unwind::StopCounts Session::unwind_stops() const { return implementation_->user_stacks_.stops(); }

std::vector<const RecordedVm*> Session::vms() const {
  return implementation_->machines_.guests().sampled_vms();
}

std::vector<const Dso*> Session::guest_files() const {
  return implementation_->machines_.catalog().guest_files();
}

const CommHistory& Session::comm_history() const {
  return implementation_->machines_.threads().history();
}

}  // namespace kvmprof::resolve
