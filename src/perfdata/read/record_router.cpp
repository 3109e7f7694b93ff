#include "read/record_router.h"

#include <algorithm>

#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/perfdata/read/deferred_stacks.h"

#include "header/feature_codec.h"

namespace kvmprof::perfdata {
namespace {

bool may_be_kept(RecordType type) {
  return type != RecordType::Sample && type != RecordType::CallchainDeferred &&
         type != RecordType::Switch && type != RecordType::SwitchCpuWide;
}

}  // namespace

void RecordRouter::accept(Record record, const ChunkRef& chunk) {
  const bool sample = record.type == RecordType::Sample;
  ++counts_[sample || !record_type_name(record.type).empty() ? static_cast<size_t>(record.type)
                                                             : 0];
  if (may_be_kept(record.type)) described_bytes_ += record.body.size();
  const bool user_half = record.type == RecordType::CallchainDeferred;
  if (sample || is_sideband(record.type) || user_half) {
    if (index() != nullptr && index_->locate(record) && (!user_half || defers_stacks_)) {
      queue_.push(record, chunk);
      if (record.type == RecordType::LostSamples) {
        lost_samples_[record.event] += ByteReader(record.body, builder_.metadata().order).u64();
      }
    } else {
      ++damaged_;
    }
  } else if (record.type == RecordType::Extension) {
    accept_extension(record, chunk);
  } else if (record.type == RecordType::IdIndex) {
    queue_.push(record, chunk);
  } else if (!builder_.add_record(record)) {
    ++damaged_;
  }
}

// Flattened, a record stays in registers from its bytes to the queue.
[[gnu::flatten]] void RecordRouter::accept_samples(RecordStream& stream) {
  if (!index_) return;
  stream.for_each_sample([&, &index = *index_, &chunk = stream.chunk()](Record record) {
    ++counts_[static_cast<size_t>(RecordType::Sample)];
    if (index.locate(record)) {
      queue_.push(record, chunk);
    } else {
      ++damaged_;
    }
  });
}

const EventIndex* RecordRouter::index() {
  if (index_) [[likely]] {
    return &*index_;
  }
  const Metadata& metadata = builder_.metadata();
  if (metadata.events.empty()) return nullptr;
  builder_.close_event_list();
  // Without sample_id_all only samples have a time, so sorting would tear them from their maps.
  if (!metadata.events.front().attr.has(AttrFlag::SampleIdAll)) queue_.keep_file_order();
  defers_stacks_ = defers_stacks(metadata.events);
  return &index_.emplace(metadata.events, metadata.order);
}

void RecordRouter::accept_extension(Record record, const ChunkRef& chunk) {
  const std::endian order = builder_.metadata().order;
  const std::optional<Envelope> part = open_envelope(record.body, order);
  if (!part || !is_known_kind(part->kind)) {
    ++unknown_extensions_;
  } else if (!part->continues && !part->more_follows) {
    accept_whole_extension(record, *part, chunk);
  } else if (const std::optional<ByteBuffer> joined = joiner_.add(*part, record.body)) {
    const ChunkRef own = pool_.take(joined->size());
    std::ranges::copy(*joined, own->bytes().begin());
    record.body = own->bytes();
    if (const auto whole = open_envelope(record.body, order)) {
      accept_whole_extension(record, *whole, own);
    }
  }
}

void RecordRouter::accept_whole_extension(Record record, const Envelope& envelope,
                                          const ChunkRef& chunk) {
  const std::endian order = builder_.metadata().order;
  described_bytes_ += expanded_text_size(envelope, order);
  if (described_too_much()) return;
  if (envelope.kind != kFeatureKind) {
    record.time = envelope.time;
    queue_.push(record, chunk);
    return;
  }
  if (const auto section = decode_inline_feature(ByteReader(envelope.payload, order))) {
    builder_.add_feature(static_cast<uint64_t>(section->feature),
                         ByteReader(section->bytes, order));
  } else {
    ++damaged_;
  }
}

ReadStatistics RecordRouter::statistics() const {
  ReadStatistics statistics{.lost_samples = lost_samples_};
  for (size_t type = 0; type < counts_.size(); ++type) {
    if (counts_[type] > 0) statistics.records[static_cast<RecordType>(type)] = counts_[type];
  }
  return statistics;
}

void RecordRouter::for_each_skipped(
    const std::function<void(const InputCount&, uint64_t)>& visit) const {
  visit(kUnknownRecords, counts_[0] + unknown_extensions_);
  visit(kUnknownFeatures, builder_.unknown_features());
  visit(kDamagedRecords, damaged_ + joiner_.dropped_parts());
  visit(kDamagedFeatures, builder_.lost_features());
}

}  // namespace kvmprof::perfdata
