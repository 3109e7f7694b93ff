// The two ends of the stream from the probe to the recorder.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "kvmprof/base/os/file.h"

namespace kvmprof::probe {

enum class ProbeMessage : uint8_t { Report, Note, Sample, Table };

// The probe's end. A message is its kind, its size and its payload, and all arrive in order. Any
// thread may send. What the socket does not take at once waits here for the supervisor's flush().
class ProbeOutbox {
 public:
  explicit ProbeOutbox(int socket);

  // Waits only when the recorder is hundreds of megabytes behind.
  void send(ProbeMessage kind, Bytes payload);
  // Never waits. False when there is no room for it. Samples gather until the next message or
  // flush(), since waking the recorder for each would cost as much as taking it.
  bool offer_sample(Bytes record);
  // For what later samples count on. Never waits, and takes their room if there is no other.
  void add_among_samples(Bytes records);
  bool has_room_for_samples();
  void make_room_for(size_t vcpus);

  // Sends what the socket takes. True when nothing is left.
  bool flush();
  // The same, but leaves samples for the next message as long as one came since the last call.
  bool flush_if_overdue();
  // Readable when something began to wait since the last flush().
  int backlog_fd() const { return backlog_.get(); }
  // What is sent from now on is dropped.
  void close();

 private:
  // A third of a second, with copies of the stack at 99 Hz.
  static constexpr size_t kSampleBytesPerVcpu = size_t{256} << 10;

  void append(ProbeMessage kind, Bytes payload);
  void append_sample(Bytes records);
  void push();
  void write_some();
  size_t waiting() const { return queue_.size() - sent_; }

  int socket_;
  UniqueFd backlog_;
  std::mutex mutex_;
  std::condition_variable drained_;
  ByteBuffer queue_;
  size_t sent_ = 0;
  size_t sample_bytes_ = 0;  // at most so many of those waiting are samples
  size_t most_sample_bytes_ = kSampleBytesPerVcpu;
  bool has_backlog_ = false;  // the socket is full, and it is for flush() to go on
  bool had_message_ = false;
  bool closed_ = false;
};

class ProbeInbox {
 public:
  using Handler = std::function<void(ProbeMessage, Bytes)>;

  // Delivers the whole messages among a bounded amount that has arrived. False at the stream's end.
  bool receive(int socket, const Handler& handler);

 private:
  ByteBuffer arrived_;
};

}  // namespace kvmprof::probe
