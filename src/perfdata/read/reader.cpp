#include "kvmprof/perfdata/read/reader.h"

#include <fcntl.h>
#include <linux/perf_event.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/read/deferred_stacks.h"

#include "header/file_header.h"
#include "read/aux_scan.h"
#include "read/directory.h"
#include "read/record_router.h"
#include "read/verbatim_copier.h"

namespace kvmprof::perfdata {
namespace {

constexpr uint64_t kMaxLookAhead = uint64_t{64} << 20;
// Records wait for their turn in this much memory, and some more for each byte of input.
constexpr uint64_t kMaxWaiting = uint64_t{384} << 20;
constexpr uint64_t kMaxWaitingPerByte = 8;
// Records other than samples shrink about tenfold. A small file must make do with the first figure.
constexpr uint64_t kMaxDescribed = uint64_t{128} << 20;
constexpr uint64_t kMaxDescribedPerByte = 64;
constexpr uint64_t kSmallFile = uint64_t{5} << 20;
// With copies of stacks a file is nearly all bulk, and reading it twice takes a tenth of the time.
constexpr uint64_t kKeptStackCopies = uint64_t{16} << 20;

bool copies_stacks(const Event& event) { return event.attr.samples(PERF_SAMPLE_STACK_USER); }

// Tools say what the events are called before any of these.
bool ends_preamble(RecordType type) {
  return type == RecordType::Sample || type == RecordType::FinishedInit ||
         type == RecordType::FinishedRound;
}

// Bytes flow from Input through RecordStream and RecordRouter into TimeQueue, which releases them
// round by round, and then through DeferredStacks. The owner's thread calls read(), and one helper
// may call read_ahead(). Whoever fills a batch holds source_mutex_; batches made in advance wait in
// ahead_, under ahead_mutex_, which is always taken second.
class Reader final : public RecordSource {
 public:
  Reader(Input input, const std::string& path, Diagnostics& diagnostics,
         const ReadSettings& settings = {})
      : diagnostics_(diagnostics),
        input_(std::move(input)),
        path_(path),
        copier_(settings.wants_verbatim, router_, *pool_, queue_) {
    read_file_header(input_, builder_);
    stream_.emplace(input_, metadata().order, *pool_);
    if (settings.keeps_file_order) queue_.keep_file_order();
    metadata().file.pipe_format ? copier_.watch(*stream_, "pipe", input_.position())
                                : copier_.watch(*stream_, input_.name());
    for (const std::string& name : list_directory(path)) {
      if (name.starts_with("data.")) stream_paths_.push_back(fmt::format("{}/{}", path, name));
    }
    read_preamble();
    for (const std::string& stream : stream_paths_) {
      DirectoryStream& member = members_.emplace_back(stream, *index_, metadata().order, *pool_);
      copier_.watch(member.records(), member.input().name());
    }
    if (metadata().directory_version && !is_directory(path))
      diagnostics_.count(kOnlyHeader, input_.name());
  }

  const Metadata& metadata() const override { return builder_.metadata(); }
  std::optional<size_t> event_with_id(uint64_t id) const override {
    return index_->event_with_id(id);
  }

  bool read(RecordBatch& batch) override {
    if (take_from_ahead(batch)) return true;
    const std::scoped_lock lock(source_mutex_);
    if (take_from_ahead(batch)) return true;
    fill(batch);
    if (batch.records.empty() && drained_) {
      pool_->stop_reusing();
      count_faults();
    }
    return !batch.records.empty();
  }

  void read_ahead() override {
    constexpr size_t kBatchesAhead = 2;
    const std::scoped_lock lock(source_mutex_);
    if (count_ahead() < kBatchesAhead) add_ahead();
  }

  bool can_be_read_again() const override { return input_.is_file(); }
  std::unique_ptr<RecordSource> read_again(Diagnostics& diagnostics) const override {
    return std::make_unique<Reader>(input_again(), path_, diagnostics);
  }

  AuxTraces find_traces() const override {
    return input_.is_file() ? scan_for_traces(input_again(), metadata(), *index_) : AuxTraces();
  }
  void adopt_traces(const std::vector<Event>& events) override {
    std::ranges::copy(events, std::back_inserter(builder_.metadata().events));
    prepare_for_deferred_stacks();
    skips_traces_ = false;
  }

  void stop_waiting() override { waits_ = false; }

  void look_ahead(const std::function<bool(const Record&)>& visit) override {
    const std::scoped_lock lock(source_mutex_);
    uint64_t held = 0;
    for (size_t next = 0; held < kMaxLookAhead; ++next) {
      if (next == ahead_.size() && !add_ahead()) return;
      const RecordBatch& batch = ahead_[next];
      if (!std::ranges::all_of(batch.records, std::cref(visit))) return;
      held += batch.bytes + (batch.records.size() * sizeof(Record));
      if (memory_in_use() > kMaxWaiting) return;
    }
  }

  ReadStatistics statistics() const override {
    ReadStatistics statistics = router_.statistics();
    statistics.bytes_read = bytes_read();
    statistics.bytes_total = input_.size();
    for (const DirectoryStream& member : members_) statistics.bytes_total += member.input().size();
    return statistics;
  }

 private:
  // A file is read by offsets, so the two do not disturb each other.
  Input input_again() const {
    return {UniqueFd(fcntl(input_.fd(), F_DUPFD_CLOEXEC, 0)), input_.name()};
  }

  size_t count_ahead() {
    const std::scoped_lock lock(ahead_mutex_);
    return ahead_.size();
  }

  bool add_ahead() {
    RecordBatch batch;
    fill(batch);
    if (batch.records.empty()) return false;
    const std::scoped_lock lock(ahead_mutex_);
    ahead_.push_back(std::move(batch));
    return true;
  }

  bool take_from_ahead(RecordBatch& batch) {
    const std::scoped_lock lock(ahead_mutex_);
    if (ahead_.empty()) return false;
    batch = std::move(ahead_.front());
    ahead_.pop_front();
    return true;
  }

  void read_preamble() {
    while (memory_in_use() < kMaxWaiting && !router_.described_too_much()) {
      const std::optional<Record> record = stream_->next();
      if (!record) break;
      accept(*record);
      if (auto traits = decode_traits(*record, metadata().order))
        builder_.set_traits(std::move(*traits));
      if (ends_preamble(record->type)) break;
    }
    index_ = router_.index();
    if (index_ == nullptr) fail("{} is damaged or cut short: it lists no events", input_.name());
    builder_.finish();
    if (std::ranges::any_of(metadata().events, copies_stacks)) pool_->keep_up_to(kKeptStackCopies);
    prepare_for_deferred_stacks();
  }

  void prepare_for_deferred_stacks() {
    if (defers_stacks(metadata().events)) {
      deferred_.emplace(metadata().events, metadata().order, DeferredStacks::Overflow::Overtake);
    }
  }

  void fill(RecordBatch& batch) {
    if (!deferred_) return fill_from_queue(batch);
    while (!deferred_->pop(batch)) {
      fill_from_queue(batch);
      if (batch.records.empty()) {
        if (drained_) deferred_->pop(batch, DeferredStacks::kTheEnd);
        return;
      }
      for (const Record& record : batch.records) deferred_->push(record);
    }
  }

  void fill_from_queue(RecordBatch& batch) {
    batch.records.clear();
    batch.chunks.clear();
    batch.bytes = 0;
    while (!queue_.pop(release_up_to_, *index_, batch)) {
      // Records without a time need not wait for anything.
      release_up_to_ = 0;
      if (!advance(waits_ && batch.records.empty())) return;
    }
  }

  // Reads on, which may let more records go. False at the end, and instead of waiting.
  bool advance(bool may_wait) {
    if (drained_) return false;
    if (memory_in_use() > kMaxWaiting && memory_in_use() > waiting_limit() && !queue_.empty()) {
      release_up_to_ = UINT64_MAX;
      return true;
    }
    const bool may_go_on = !router_.described_too_much();
    if (may_go_on && !stream_->ended()) return advance_stream(may_wait);
    if (!may_go_on || !advance_directory()) {
      release_up_to_ = UINT64_MAX;
      drained_ = true;
    }
    return true;
  }

  bool advance_stream(bool may_wait) {
    const std::optional<Record> record = stream_->next(may_wait);
    if (!record) return stream_->ended();
    accept(*record);
    // What follows the end of a round must not join the records that it lets go.
    if (record->type != RecordType::FinishedRound && !copier_.copies_samples())
      router_.accept_samples(*stream_);
    return true;
  }

  void raise_allowance() {
    const uint64_t beyond = std::max(bytes_read(), kSmallFile) - kSmallFile;
    router_.allow_descriptions(kMaxDescribed + (kMaxDescribedPerByte * beyond));
  }

  void accept(const Record& record) {
    raise_allowance();
    router_.accept(record, stream_->chunk());
    // At the end of a round the writer has been to every ring since the round before, so nothing
    // older than the newest record of that one is still to come. A round says nothing of a
    // directory's other streams.
    if (record.type == RecordType::FinishedRound && stream_paths_.empty())
      release_up_to_ = std::exchange(newest_of_round_, queue_.newest());
  }

  bool advance_directory() {
    const auto by_time = [](const DirectoryStream& member) {
      return std::pair(member.earliest(), !member.has_steps());
    };
    const auto member = std::ranges::min_element(members_, {}, by_time);
    if (member == members_.end() || !member->has_steps()) return false;
    RecordStream& stream = member->records();
    raise_allowance();
    for (size_t left = member->take_step(); left > 0; --left) {
      if (const auto record = stream.next()) router_.accept(*record, stream.chunk());
    }
    release_up_to_ = std::ranges::min_element(members_, {}, by_time)->earliest() - 1;
    return true;
  }

  uint64_t memory_in_use() const { return pool_->bytes_in_use() + queue_.overhead(); }

  // Each stream of a directory also has a chunk to read into and one to expand into.
  uint64_t waiting_limit() const {
    return kMaxWaiting + (kMaxWaitingPerByte * bytes_read()) +
           (2 * ChunkPool::kChunkSize * members_.size());
  }

  uint64_t bytes_read() const {
    uint64_t bytes = input_.position();
    for (const DirectoryStream& member : members_) bytes += member.input().position();
    return bytes;
  }

  void count_faults() {
    const FileFacts& file = metadata().file;
    uint64_t aux_bytes = stream_->aux_bytes();
    if (router_.described_too_much()) count_early_end(input_, &kExpandsTooMuch);
    if (file.unfinished) count_early_end(input_, &kNeverFinished);
    if (queue_.has_missed()) diagnostics_.count(kChangedWhileRead, input_.name());
    if (input_.ended_early()) {
      count_early_end(input_, &kCutShort);
    } else if (!file.unfinished || stream_->fault() != &kCutShort) {
      count_early_end(input_, stream_->fault());
    }
    for (DirectoryStream& member : members_) {
      count_early_end(member.input(), member.records().fault());
      aux_bytes += member.records().aux_bytes();
    }
    const auto tell = [&](const InputCount& counter, uint64_t count) {
      if (count > 0) diagnostics_.count(counter, input_.name(), count);
    };
    router_.for_each_skipped(tell);
    tell(kAuxBytes, skips_traces_ ? aux_bytes : 0);
    tell(kMissingUserStacks, deferred_ ? deferred_->incomplete() : 0);
    tell(kLateRecords, queue_.late_records() + (deferred_ ? deferred_->overtaken() : 0));
  }

  void count_early_end(const Input& input, const EarlyEnd* fault) {
    if (fault) diagnostics_.count(*fault, input.name());
  }

  Diagnostics& diagnostics_;
  Input input_;
  std::string path_;
  MetadataBuilder builder_;
  std::shared_ptr<ChunkPool> pool_ = std::make_shared<ChunkPool>();
  TimeQueue queue_;
  RecordRouter router_{builder_, *pool_, queue_};
  VerbatimCopier copier_;
  const EventIndex* index_ = nullptr;
  std::optional<RecordStream> stream_;
  std::optional<DeferredStacks> deferred_;
  std::vector<std::string> stream_paths_;
  std::deque<DirectoryStream> members_;

  uint64_t newest_of_round_ = 0;
  uint64_t release_up_to_ = 0;
  bool drained_ = false;
  bool waits_ = true;
  bool skips_traces_ = true;

  std::mutex source_mutex_;  // for all of the above
  std::mutex ahead_mutex_;   // so that taking a batch need not wait for the next
  std::deque<RecordBatch> ahead_;
};

}  // namespace

std::unique_ptr<RecordSource> open_recording(const std::string& path, Diagnostics& diagnostics,
                                             const ReadSettings& settings) {
  return std::make_unique<Reader>(open_input(path), path, diagnostics, settings);
}

std::unique_ptr<RecordSource> open_recording(UniqueFd file, const std::string& name,
                                             Diagnostics& diagnostics,
                                             const ReadSettings& settings) {
  return std::make_unique<Reader>(Input(std::move(file), printable(name)), name, diagnostics,
                                  settings);
}

}  // namespace kvmprof::perfdata
