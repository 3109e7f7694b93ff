#pragma once

#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/resolve/session.h"

#include "stack_builder.h"
#include "unwind_batch.h"

namespace kvmprof::resolve {

// The last stage of a session: interns a sample's frames and hands it to the sink.
class SampleEmitter {
 public:
  SampleEmitter(const perfdata::Reader& reader, const SessionSettings& settings, Stacks& stacks)
      : reader_(reader),
        metadata_(reader.metadata()),
        wants_stacks_(settings.stacks),
        builder_(stacks, settings.max_stack) {}

  void deliver(const PendingSample& sample, std::span<const uint64_t> unwound, SampleSink& sink);
  void deliver_fields(const perfdata::Sample& fields, size_t event, SampleSink& sink) {
    ++samples_;
    sink.on_sample({fields, event, fields.period, {}, {}, StackId::Empty});
  }
  // Empties `backlog.waiting`.
  void deliver(UnwindBatch& backlog, SampleSink& sink);
  void forget_last_stacks() { builder_.forget_last_stacks(); }

  // The host's kernel as a waiting sample saw it, while that one is with the sink. Otherwise null.
  const AddressSpace* earlier_host_kernel() const { return earlier_host_kernel_; }
  uint64_t samples() const { return samples_; }

 private:
  const perfdata::Reader& reader_;
  const perfdata::Metadata& metadata_;
  bool wants_stacks_;
  StackBuilder builder_;
  const AddressSpace* earlier_host_kernel_ = nullptr;
  absl::flat_hash_map<uint64_t, uint64_t> counters_;  // by id
  uint64_t samples_ = 0;
};

}  // namespace kvmprof::resolve
