#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "kvmprof/analysis/samples/filter.h"
#include "kvmprof/analysis/samples/name_coverage.h"
#include "kvmprof/analysis/samples/reservoir.h"
#include "kvmprof/analysis/table/sort_keys.h"

namespace kvmprof::analysis {

class Examiner;
struct BranchTally;
struct Particulars;

struct Counts {
  uint64_t period = 0;
  uint64_t samples = 0;

  Counts& operator+=(const Counts& other) {
    period += other.period;
    samples += other.samples;
    return *this;
  }
};

// The ids of dimensions that have no slot. Without any, this is a null pointer.
class RareIds {
 public:
  RareIds() = default;
  RareIds(const RareIds& other) : ids_(other.ids_ ? std::make_unique<Ids>(*other.ids_) : nullptr) {}
  RareIds(RareIds&&) = default;
  RareIds& operator=(RareIds other) {
    ids_.swap(other.ids_);
    return *this;
  }
  ~RareIds() = default;

  uint64_t get(const Dimension& dimension) const;
  uint64_t& find_or_add(const Dimension& dimension);

  bool operator==(const RareIds& other) const {
    return (!ids_ && !other.ids_) || (is_within(other) && other.is_within(*this));
  }
  uint64_t hash() const;

 private:
  using Ids = std::vector<std::pair<const Dimension*, uint64_t>>;

  bool is_within(const RareIds& other) const;

  std::unique_ptr<Ids> ids_;
};

// All about a sample but its code: an id for each dimension, and zero for those not asked for.
class SampleKey {
 public:
  static constexpr size_t kSlots = 15;

  // Zero stands for null, and for the -1 of an unknown pid or CPU.
  static uint64_t id_of(const void* interned) { return std::bit_cast<uint64_t>(interned); }
  static uint64_t id_of(int32_t number) { return static_cast<uint32_t>(number) + 1U; }

  uint64_t operator[](const Dimension& dimension) const {
    return dimension.slot < kSlots ? ids_[dimension.slot] : rare_.get(dimension);
  }
  uint64_t& operator[](const Dimension& dimension) {
    return dimension.slot < kSlots ? ids_[dimension.slot] : rare_.find_or_add(dimension);
  }
  int32_t number(const Dimension& dimension) const {
    return static_cast<int32_t>((*this)[dimension] - 1);
  }
  Name comm() const { return std::bit_cast<Name>(ids_[dimensions::kComm.slot]); }
  Name guest_cgroup() const { return std::bit_cast<Name>(ids_[dimensions::kGuestCgroup.slot]); }
  char guest_state() const { return static_cast<char>(ids_[dimensions::kGuestState.slot]); }
  const resolve::RecordedVm* vm() const {
    return std::bit_cast<const resolve::RecordedVm*>(ids_[dimensions::kVm.slot]);
  }
  const resolve::RecordedVm* owner() const {
    return std::bit_cast<const resolve::RecordedVm*>(ids_[dimensions::kOwner.slot]);
  }

  resolve::MachineId machine() const { return vm() ? vm()->id : resolve::MachineId::Host; }

  // With the name that a nameless thread of the host turned out to have.
  SampleKey in_hindsight(const resolve::CommHistory& history) const;
  // Without what `keys` do not tell apart.
  SampleKey reduced_to(const SortKeys& keys) const;

  bool operator==(const SampleKey&) const = default;
  uint64_t hash() const;

 private:
  std::array<uint64_t, kSlots> ids_{};
  RareIds rare_;
};
static_assert(sizeof(SampleKey) == 128, "a report by time or thread has very many");

enum class SampleKeyId : uint32_t {};

struct ProfileSettings {
  SortKeys keys;  // what they tell apart is kept, and always the VM
  uint64_t time_quantum = 100'000'000;
  size_t samples_per_row = 0;
  Counted counted = Counted::Samples;
  bool branch_history = false;
  bool raw_trace = false;
  bool whole_paths = false;  // for the DSOs of branches and data
  // What to keep in the place of a sample's command. Filters still go by the real one.
  std::function<Name(const resolve::ResolvedSample&)> name_thread;
};

// Counts equal samples together. Its size follows the distinct stacks, not the recording.
class Profile : public resolve::SampleSink {
 public:
  struct Entry {
    SampleKeyId key;
    resolve::FrameId frame;
    resolve::StackId stack;
    uint16_t event;
    bool selected;  // otherwise only its callers may be

    bool operator==(const Entry&) const = default;
    uint64_t hash() const {
      return hash_of(index_of(frame) << 32 | index_of(stack), index_of(key) << 16 | event);
    }
  };

  using ItemVisitor = std::function<void(const resolve::ResolvedSample&, const Particulars*)>;

  Profile(ProfileSettings settings, Filter& filter, size_t event_count);

  void on_sample(const resolve::ResolvedSample& sample) override {
    for_each_item(sample, [this](const resolve::ResolvedSample& item, const Particulars* more) {
      add(item, {item.period, 1}, more);
    });
  }
  // Visits what is to be added for a sample: mostly just that, with no particulars.
  template <typename Visit>
  void for_each_item(const resolve::ResolvedSample& sample, Visit visit) {
    examiner_ ? examine(sample, visit) : visit(sample, nullptr);
  }
  std::optional<resolve::Focus> focus() override { return filter_.focus(); }
  bool names_at_the_end() const override {
    return !examiner_ && has(settings_.keys, dimensions::kSymbol);
  }
  // Returns the sample's key, unless the filter leaves the sample out.
  // `selected` is the filter's earlier verdict, for a sample whose own address is gone.
  std::optional<SampleKeyId> add(const resolve::ResolvedSample& sample, const Counts& counts,
                                 const Particulars* particulars = nullptr,
                                 std::optional<bool> selected = {}) {
    return count(sample, counts, particulars, selected) ? std::optional(last_key_id_)
                                                        : std::nullopt;
  }
  // For samples that are in scope, but of tasks that are not selected.
  void add_to_total(size_t event, const Counts& counts) { totals_[event] += counts; }

  // In order of first appearance.
  template <typename Visit>
  void for_each(Visit visit) const {
    if (tally_.waiting_count > 0) tally_.settle();
    for (size_t index = 0; index < tally_.counts.size(); ++index)
      visit(tally_.entries[index], tally_.counts[index]);
  }
  // For the entry that for_each visits after `index` others. Only with samples_per_row.
  const Reservoir& samples_of(size_t index) const { return reservoirs_[index]; }
  const ProfileSettings& settings() const { return settings_; }
  const SampleKey& key(SampleKeyId id) const { return keys_[id]; }
  // Of all samples in scope, selected or not.
  const Counts& total(size_t event) const { return totals_[event]; }
  bool has_samples() const { return std::ranges::any_of(totals_, &Counts::samples); }
  bool has_guest_samples() const { return has_guest_samples_; }
  // Of the selected samples.
  NameCoverage name_coverage() const;
  // Only where branches are counted.
  const BranchTally& branch_tally() const;
  // What a call graph adds to the frame's name, if anything.
  Name remark(resolve::FrameId frame) const;

 private:
  // Counts some samples at a time, so that their look-ups wait for memory together.
  struct Tally {
    struct Waiting {
      Entry entry;
      Counts counts;
      uint64_t hash;
    };

    void add(Entry entry, Counts more);
    // Counts those that wait. Returns the index of the last one's entry.
    size_t settle();

    Interner<Entry, size_t> entries;
    GrowingArray<Counts> counts;
    std::array<Waiting, 32> waiting{};
    size_t waiting_count = 0;
  };

  bool count(const resolve::ResolvedSample& sample, Counts counts, const Particulars* particulars,
             std::optional<bool> selected);
  void examine(const resolve::ResolvedSample& sample, const ItemVisitor& visit);
  SampleKeyId key_of(const resolve::ResolvedSample& sample, const Particulars* particulars);

  ProfileSettings settings_;
  std::vector<const Dimension*> extracted_;
  Filter& filter_;
  std::shared_ptr<Examiner> examiner_;  // none in an ordinary report
  Interner<SampleKey, SampleKeyId> keys_;
  SampleKey last_key_;
  SampleKeyId last_key_id_;
  mutable Tally tally_;
  std::vector<Reservoir> reservoirs_;
  uint64_t draws_;
  std::vector<Counts> totals_;
  bool has_guest_samples_ = false;
};

}  // namespace kvmprof::analysis
