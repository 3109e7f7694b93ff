#pragma once

#include <span>
#include <variant>
#include <vector>

#include "kvmprof/perfdata/read/record_source.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/sample_sink.h"

#include "stack_builder.h"
#include "user_stacks.h"

namespace kvmprof::resolve {

// A sample with all that it needs from its moment, so that the machines may move on.
struct PendingSample {
  const perfdata::Record* record = nullptr;
  perfdata::Sample fields;
  bool is_resolved = false;  // otherwise the next three mean nothing
  Task task;
  AddressSpaces spaces;
  StackBuilder::Place place;
  StackEnd stack_end = StackEnd::NotUnwound;
  std::vector<uint64_t> unwound;
};

struct PendingSideband {
  const perfdata::Record* record = nullptr;
  perfdata::Sideband decoded;
  Name comm = nullptr;
};

struct PendingExtension {
  perfdata::Extension decoded;
  uint64_t time = 0;
};

// The records of one batch that have taken effect, and that the sink has yet to get.
class Backlog {
 public:
  using Item = std::variant<PendingSample, PendingSideband, PendingExtension, ResolvedVerbatim>;

  std::span<Item> items() { return std::span(items_).first(size_); }
  bool empty() const { return size_ == 0; }

  // Room for the sample that add_sample() adds. It is mostly that of an earlier one, since
  // assigning an unchanged address space costs nothing.
  PendingSample& next_sample() {
    Item& item = next_item();
    auto* const sample = std::get_if<PendingSample>(&item);
    return sample ? *sample : item.emplace<PendingSample>();
  }
  void add_sample() { ++size_; }
  void add(Item item) {
    next_item() = std::move(item);
    ++size_;
  }

  void clear() {
    for (Item& item : items()) {
      if (std::holds_alternative<PendingExtension>(item)) item = PendingSideband();  // may be large
    }
    size_ = 0;
    has_stack_copies = false;
  }

  perfdata::RecordBatch batch;    // which the items point into
  bool has_stack_copies = false;  // then all of it waits for the workers

 private:
  Item& next_item() { return size_ < items_.size() ? items_[size_] : items_.emplace_back(); }

  std::vector<Item> items_;
  size_t size_ = 0;
};

}  // namespace kvmprof::resolve
