#include "kvmprof/perfdata/read/deferred_stacks.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/perfdata/format/sample.h"

#include "format/record_builder.h"

namespace kvmprof::perfdata {
namespace {

constexpr size_t kWord = sizeof(uint64_t);
constexpr size_t kReadyBytes = size_t{256} << 10;

uint64_t in_order(uint64_t value, std::endian order) {
  return ByteReader(bytes_of(value), order).u64();
}

uint32_t offset_of_part(Bytes whole, Bytes part) {
  return static_cast<uint32_t>(part.data() - whole.data());
}

// The kernel holds only its own half to the event's limit.
size_t frames_left(const Attr& attr, ByteReader kernel_half) {
  if (attr.sample_max_stack == 0) return SIZE_MAX;
  size_t left = attr.sample_max_stack;
  while (left > 0 && !kernel_half.at_end()) left -= kernel_half.u64() < PERF_CONTEXT_MAX ? 1 : 0;
  return left;
}

}  // namespace

bool defers_stacks(std::span<const Event> events) {
  return std::ranges::any_of(
      events, [](const Event& event) { return event.attr.has(AttrFlag::DeferCallchain); });
}

DeferredStacks::DeferredStacks(std::span<const Event> events, std::endian order, Overflow overflow)
    : order_(order), overflow_(overflow) {
  for (const Event& event : events) attrs_.push_back(event.attr);
}

void DeferredStacks::push(const Record& record, uint64_t arrival) {
  const uint64_t position = dropped_ + bodies_.size();
  std::optional<Half> half;
  if (record.type == RecordType::Sample) {
    half = half_of_sample(record);
  } else if (record.type == RecordType::CallchainDeferred) {
    half = user_half_of(record);
    if (!half) return;
    user_halves_[half->key] = {.position = position + half->offset, .count = half->count};
  }
  queue_.push_back({.record = record, .position = position, .arrival = arrival, .half = half});
  ByteWriter(bodies_).bytes(record.body);
}

std::optional<DeferredStacks::Half> DeferredStacks::half_of_sample(const Record& record) const {
  Sample sample;
  if (!decode_sample(record, attrs_[record.event], order_, sample)) return std::nullopt;
  const Bytes chain = ByteReader(sample.callchain).rest();
  if (chain.size() < 2 * kWord) return std::nullopt;
  ByteReader end(chain.last(2 * kWord), order_);
  if (end.u64() != kDeferredContext) return std::nullopt;
  return Half{.key = {thread_of(sample.tid, record), end.u64()},
              .offset = offset_of_part(record.body, chain),
              .count = static_cast<uint32_t>((chain.size() / kWord) - 2),
              .user_ip = sample.mode == CpuMode::User ? sample.ip : 0};
}

std::optional<DeferredStacks::Half> DeferredStacks::user_half_of(const Record& record) const {
  ByteReader in(record.body, order_);
  const uint64_t cookie = in.u64();
  const Bytes addresses = in.array(in.u64(), kWord);
  if (!in.ok()) return std::nullopt;
  in.skip(sizeof(int32_t));  // the sample id starts with the pid
  return Half{.key = {thread_of(in.i32(), record), cookie},
              .offset = offset_of_part(record.body, addresses),
              .count = static_cast<uint32_t>(addresses.size() / kWord)};
}

// Where a user half does not name its thread, the cookie alone has to do.
int32_t DeferredStacks::thread_of(int32_t tid, const Record& record) const {
  const Attr& attr = attrs_[record.event];
  return attr.has(AttrFlag::SampleIdAll) && attr.samples(PERF_SAMPLE_TID) ? tid : -1;
}

Bytes DeferredStacks::bytes_at(uint64_t position, size_t size) const {
  return Bytes(bodies_).subspan(position - dropped_, size);
}

bool DeferredStacks::pop(RecordBatch& batch, uint64_t overdue) {
  while (ready_bodies_.size() < kReadyBytes) {
    if (queue_.empty() && overdue == kTheEnd && !aside_.empty()) {
      release(aside_.begin());
    } else if (queue_.empty() || !take_front(overdue)) {
      break;
    }
  }
  const size_t spent = queue_.empty() ? bodies_.size() : queue_.front().position - dropped_;
  if (spent > bodies_.size() / 2) {
    bodies_.erase(bodies_.begin(), bodies_.begin() + static_cast<ptrdiff_t>(spent));
    dropped_ += spent;
  }

  const auto bodies = std::make_shared<const ByteBuffer>(ready_bodies_);
  batch.chunks.assign(1, bodies);
  batch.bytes = bodies->size();
  batch.records.clear();
  for (ByteReader rest(*bodies); const auto& [record, size] : ready_) {
    batch.records.emplace_back(record).body = rest.bytes(size);
  }
  ready_.clear();
  ready_bodies_.clear();
  return !batch.records.empty();
}

// False when the front has to wait.
bool DeferredStacks::take_front(uint64_t overdue) {
  const Entry& entry = queue_.front();
  const Bytes body = bytes_at(entry.position, entry.record.body.size());
  if (!entry.half) {
    // The tid follows the pid and the parent's pid.
    if (entry.record.type == RecordType::Exit &&
        release_waiter_of(ByteReader(body, order_).at(8).i32()))
      return true;
    emit(entry.record, body);
  } else if (entry.record.type == RecordType::Sample) {
    if (!take_sample(entry, body, overdue)) return false;
  } else {
    if (release_waiter_of(entry.half->key.first)) return true;
    // Each event that asks for it gets a copy, and the last one serves all samples before it.
    const auto found = user_halves_.find(entry.half->key);
    if (found->second.position == entry.position + entry.half->offset) user_halves_.erase(found);
  }
  queue_.pop_front();
  return true;
}

bool DeferredStacks::take_sample(const Entry& entry, Bytes body, uint64_t overdue) {
  if (!user_halves_.contains(entry.half->key) && entry.arrival >= overdue) {
    const uint64_t held = dropped_ + bodies_.size() - entry.position;
    if (held + (queue_.size() * sizeof(Entry)) < kCapacity) return false;
    if (overflow_ == Overflow::Overtake && bytes_aside_ < kCapacity) {
      aside_.emplace(entry.half->key.first, Waiter{entry, {body.begin(), body.end()}});
      bytes_aside_ += sizeof(Waiter) + body.size();
      ++overtaken_;
      return true;
    }
  }
  emit_joined(entry, body);
  return true;
}

bool DeferredStacks::release_waiter_of(int32_t tid) {
  const auto waiter = aside_.lower_bound(tid);
  if (waiter == aside_.end() || waiter->first != tid) return false;
  release(waiter);
  return true;
}

void DeferredStacks::release(std::multimap<int32_t, Waiter>::iterator waiter) {
  emit_joined(waiter->second.entry, waiter->second.body);
  bytes_aside_ -= sizeof(Waiter) + waiter->second.body.size();
  aside_.erase(waiter);
}

void DeferredStacks::emit(Record record, Bytes body) {
  ready_.emplace_back(record, body.size());
  ByteWriter(ready_bodies_).bytes(body);
}

void DeferredStacks::emit_joined(const Entry& sample, Bytes body) {
  const Half& half = *sample.half;
  const uint64_t own_ip = in_order(half.user_ip, order_);
  Bytes user;
  if (const auto found = user_halves_.find(half.key); found != user_halves_.end()) {
    user = bytes_at(found->second.position, found->second.count * kWord);
  } else {
    ++incomplete_;
  }
  if (user.empty() && half.user_ip != 0) user = bytes_of(own_ip);

  const Bytes kernel = body.subspan(half.offset, half.count * kWord);
  const size_t room = (kMaxRecordBody + kWord - body.size()) / kWord;
  const size_t count =
      std::min({user.size() / kWord, room,
                frames_left(attrs_[sample.record.event], ByteReader(kernel, order_))});
  joined_.clear();
  ByteWriter out(joined_);
  out.bytes(body.first(half.offset - kWord));
  out.u64(in_order(half.count + (count > 0 ? 1 + count : 0), order_));
  out.bytes(kernel);
  if (count > 0) out.u64(in_order(PERF_CONTEXT_USER, order_));
  out.bytes(user.first(count * kWord));
  out.bytes(body.subspan(half.offset + kernel.size() + (2 * kWord)));
  emit(sample.record, joined_);
}

}  // namespace kvmprof::perfdata
