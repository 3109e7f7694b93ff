#include "kvmprof/probe/protocol/probe_channel.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>

#include "kvmprof/base/error.h"

namespace kvmprof::probe {
namespace {

constexpr size_t kMostWaitingBytes = size_t{256} << 20;
constexpr size_t kSampleBatchBytes = size_t{64} << 10;
// Dropping them moves all that still waits.
constexpr size_t kMostSentBytesKept = size_t{4} << 20;
constexpr size_t kChunkBytes = size_t{64} << 10;
constexpr uint64_t kMostReservedBytes = uint64_t{16} << 20;
constexpr int kMostChunksAtOnce = 256;

// A kernel's symbols take megabytes for a moment, and there may be hundreds of probes.
void release_if_large(ByteBuffer& buffer) {
  if (buffer.empty() && buffer.capacity() > size_t{1} << 20) buffer.shrink_to_fit();
}

}  // namespace

ProbeOutbox::ProbeOutbox(int socket) : socket_(socket), backlog_(eventfd(0, EFD_NONBLOCK)) {
  if (!backlog_) fail_errno("cannot create an eventfd");
}

void ProbeOutbox::send(ProbeMessage kind, Bytes payload) {
  std::unique_lock lock(mutex_);
  drained_.wait(lock, [this] { return waiting() < kMostWaitingBytes; });
  append(kind, payload);
  had_message_ = true;
  push();
}

bool ProbeOutbox::offer_sample(Bytes record) {
  const std::scoped_lock lock(mutex_);
  if (sample_bytes_ >= most_sample_bytes_) return false;
  append_sample(record);
  return true;
}

void ProbeOutbox::add_among_samples(Bytes records) {
  const std::scoped_lock lock(mutex_);
  append_sample(records);
}

bool ProbeOutbox::has_room_for_samples() {
  const std::scoped_lock lock(mutex_);
  return sample_bytes_ < most_sample_bytes_;
}

void ProbeOutbox::make_room_for(size_t vcpus) {
  const std::scoped_lock lock(mutex_);
  most_sample_bytes_ = std::max(most_sample_bytes_, vcpus * kSampleBytesPerVcpu);
}

bool ProbeOutbox::flush() {
  const std::scoped_lock lock(mutex_);
  if (waiting() == 0) return true;
  eventfd_t ignored = 0;
  if (has_backlog_) eventfd_read(backlog_.get(), &ignored);
  write_some();
  drained_.notify_all();
  return waiting() == 0;
}

bool ProbeOutbox::flush_if_overdue() {
  if (const std::scoped_lock lock(mutex_); std::exchange(had_message_, false) && !has_backlog_) {
    return true;
  }
  return flush();
}

void ProbeOutbox::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
}

void ProbeOutbox::append(ProbeMessage kind, Bytes payload) {
  if (closed_) return;
  ByteWriter writer(queue_);
  writer.u8(static_cast<uint8_t>(kind));
  writer.u64(payload.size());
  writer.bytes(payload);
}

void ProbeOutbox::append_sample(Bytes records) {
  sample_bytes_ += records.size();
  append(ProbeMessage::Sample, records);
  if (waiting() >= kSampleBatchBytes) push();
}

void ProbeOutbox::push() {
  if (has_backlog_ || waiting() == 0) return;
  write_some();
  if (has_backlog_) eventfd_write(backlog_.get(), 1);
}

void ProbeOutbox::write_some() {
  const ssize_t taken = ::send(socket_, &queue_[sent_], waiting(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (taken > 0) sent_ += static_cast<size_t>(taken);
  // With the recorder gone, nothing is worth keeping.
  if (taken < 0 && errno == EPIPE) sent_ = queue_.size();
  has_backlog_ = waiting() > 0;
  sample_bytes_ = std::min(sample_bytes_, waiting());
  if (has_backlog_ && sent_ < std::max(waiting(), kMostSentBytesKept)) return;
  queue_.erase(queue_.begin(), queue_.begin() + static_cast<ptrdiff_t>(sent_));
  sent_ = 0;
  release_if_large(queue_);
}

bool ProbeInbox::receive(int socket, const Handler& handler) {
  std::array<std::byte, kChunkBytes> chunk;  // NOLINT(*-member-init): recv fills what is used
  for (int chunks = 0; chunks < kMostChunksAtOnce; ++chunks) {
    const ssize_t size = recv(socket, chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (size <= 0) return size < 0 && (errno == EAGAIN || errno == EINTR);
    ByteWriter(arrived_).bytes(Bytes(chunk).first(static_cast<size_t>(size)));
    ByteReader reader(arrived_);
    size_t delivered = 0;
    uint64_t awaited = 0;
    for (;; delivered = reader.position()) {
      const auto kind = static_cast<ProbeMessage>(reader.u8());
      awaited = reader.u64();
      const Bytes payload = reader.bytes(awaited);
      if (!reader.ok()) break;
      handler(kind, payload);
    }
    arrived_.erase(arrived_.begin(), arrived_.begin() + static_cast<ptrdiff_t>(delivered));
    release_if_large(arrived_);
    // A kernel's symbols would otherwise move each time that the buffer grows.
    if (awaited > kChunkBytes)
      arrived_.reserve(std::min(awaited, kMostReservedBytes) + (2 * kChunkBytes));
  }
  return true;
}

}  // namespace kvmprof::probe
