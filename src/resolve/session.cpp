#include "kvmprof/resolve/session.h"

#include <linux/perf_event.h>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/text.h"

#include "machines.h"
#include "stack_builder.h"
#include "unnamed_samples.h"

namespace kvmprof {

class Session::Implementation {
 public:
  Implementation(const std::string& path, SessionSettings settings, Notes& notes)
      : settings_(std::move(settings)),
        notes_(notes),
        reader_(path, notes),
        metadata_(reader_.metadata()),
        machines_(reader_, settings_, notes),
        workers_(settings_.jobs),
        builder_(stacks_, settings_.max_stack),
        symbolizer_(stacks_, settings_.naming, workers_) {}

  void run(SampleSink& sink) {
    for (RecordBatch batch; reader_.read(batch);) {
      for (std::span<const Record> rest = batch.records; !rest.empty();) {
        const Record& record = rest.front();
        rest = rest.subspan(1);
        if (!handle(record, rest, sink)) ++damaged_records_;
      }
    }
    machines_.note_unused_files();
    note_losses();
  }

 private:
  friend Session;

  bool handle(const Record& record, std::span<const Record> upcoming, SampleSink& sink) {
    if (record.type == RecordType::Sample) return handle_sample(record, upcoming, sink);
    if (record.type == RecordType::Extension) {
      const auto extension = decode_extension(record, metadata_.order);
      if (extension) machines_.apply(*extension);
      return extension.has_value();
    }
    const auto sideband = decode_sideband(record, attr_of(record), metadata_.order);
    if (!sideband) return false;
    machines_.apply(*sideband);
    if (const auto* lost = std::get_if<LostRecord>(&sideband->what)) {
      (lost->only_samples ? lost_samples_ : lost_records_) += lost->count;
    }
    sink.on_sideband(record, *sideband, machines_.comm_of(*sideband));
    return true;
  }

  bool handle_sample(const Record& record, std::span<const Record> upcoming, SampleSink& sink) {
    const Attr& attr = attr_of(record);
    Sample sample;
    if (!decode_sample(record, attr, metadata_.order, sample)) return false;
    const Task task = machines_.identify(sample, upcoming, spaces_);
    const FrameId frame = builder_.own_frame(sample, spaces_);
    const bool has_stack = settings_.stacks && attr.samples(PERF_SAMPLE_CALLCHAIN);
    const StackId stack = has_stack ? builder_.stack(sample, spaces_) : StackId::Empty;

    if (index_of(frame) >= samples_by_frame_.size()) samples_by_frame_.resize(index_of(frame) + 1);
    ++samples_by_frame_[index_of(frame)];
    ++samples_;
    if (!attr.samples(PERF_SAMPLE_READ)) {
      sink.on_sample({sample, record.event, sample.period, task, frame, stack});
      return true;
    }
    // The sample speaks for each event whose counter it read, with what that gained as its period.
    CounterCursor counters(sample, attr);
    while (const auto counter = counters.next()) {
      const auto event = reader_.event_with_id(counter->id);
      if (!event) continue;
      const uint64_t gain = counter->value - std::exchange(counters_[counter->id], counter->value);
      if (gain != 0) sink.on_sample({sample, *event, gain, task, frame, stack});
    }
    return true;
  }

  const Attr& attr_of(const Record& record) const { return metadata_.events[record.event].attr; }

  void note_losses() {
    // perf reports an overflow twice: as it happens, and again as a total at the end.
    if (const uint64_t lost = std::max(lost_samples_, lost_records_); lost > 0) {
      notes_.add("{} ({:.1f}%) were lost while recording; a larger -m or a lower -F would help",
                 count_of(lost, "record"), percent(lost, lost + samples_));
    }
    if (damaged_records_ > 0) {
      notes_.add("skipped {}", count_of(damaged_records_, "damaged record"));
    }
  }

  SessionSettings settings_;
  Notes& notes_;
  Reader reader_;
  const Metadata& metadata_;
  Machines machines_;
  Workers workers_;
  Stacks stacks_;
  StackBuilder builder_;
  Symbolizer symbolizer_;
  AddressSpaces spaces_;
  absl::flat_hash_map<uint64_t, uint64_t> counters_;  // by id
  std::vector<uint64_t> samples_by_frame_;
  uint64_t samples_ = 0;
  uint64_t lost_samples_ = 0;
  uint64_t lost_records_ = 0;
  uint64_t damaged_records_ = 0;
};

Session::Session(const std::string& path, const SessionSettings& settings, Notes& notes)
    : implementation_(std::make_unique<Implementation>(path, settings, notes)) {}

Session::~Session() = default;

const Reader& Session::reader() const { return implementation_->reader_; }

const Stacks& Session::stacks() const { return implementation_->stacks_; }

Symbolizer& Session::symbolizer() { return implementation_->symbolizer_; }

std::optional<KernelFunction> Session::kernel_function_at(uint64_t address) const {
  const Mapping* mapping = implementation_->machines_.host_kernel().find(address);
  if (mapping == nullptr) return std::nullopt;
  const std::optional<Dso::Hit> hit = mapping->dso->symbol_at(mapping->place_of(address));
  if (!hit) return std::nullopt;
  return KernelFunction{hit->symbol->name, address - hit->offset};
}

void Session::run(SampleSink& sink) { implementation_->run(sink); }

uint64_t Session::lost_samples() const { return implementation_->lost_samples_; }

std::vector<const RecordedVm*> Session::vms() const {
  return implementation_->machines_.guests().sampled_vms();
}

const CommHistory& Session::comm_history() const {
  return implementation_->machines_.threads().history();
}

void Session::note_unnamed_samples() {
  note_unnamed(implementation_->samples_by_frame_, stacks(), symbolizer(), implementation_->notes_);
}

}  // namespace kvmprof
