#include "stack_fields.h"

#include <linux/perf_event.h>

#include <algorithm>

namespace kvmprof::probe::child {
namespace {

// What a record has left for the chain and the copy, whatever other fields it has.
constexpr size_t kRoomForStack = 65'024;

}  // namespace

void StackFields::fill(guest::GuestStack& stack, perfdata::Sample& sample) {
  std::vector<uint64_t>& innermost = stack.kernel.empty() ? stack.user : stack.kernel;
  if (!innermost.empty()) innermost.front() = sample.ip;
  chain_.clear();
  if (!attr_.has(perfdata::AttrFlag::ExcludeCallchainKernel)) {
    append_frames(PERF_CONTEXT_KERNEL, stack.kernel);
  }
  // With copies of user stacks the flag is set for another reason.
  if (!attr_.has(perfdata::AttrFlag::ExcludeCallchainUser) || attr_.sample_stack_user > 0) {
    append_frames(PERF_CONTEXT_USER, stack.user);
  }
  const Bytes chain = std::as_bytes(std::span(chain_));
  sample.callchain = ByteReader(chain);
  sample.user_abi = 0;
  sample.user_stack = {};
  if (!stack.user_copy || !stack.user_registers) return;

  registers_.clear();
  sample.user_abi = stack.user_registers->to_sample(attr_.sample_regs_user, registers_);
  sample.user_registers = ByteReader(registers_);
  sample.user_stack =
      stack.user_copy->first(std::min(stack.user_copy->size(), kRoomForStack - chain.size()));
}

// perf drops a chain with the markers for guests, and a guest must not forge one.
void StackFields::append_frames(uint64_t marker, std::span<const uint64_t> frames) {
  if (frames.empty()) return;
  chain_.push_back(marker);
  const auto forged =
      std::ranges::find_if(frames, [](uint64_t frame) { return frame >= PERF_CONTEXT_MAX; });
  chain_.insert(chain_.end(), frames.begin(), forged);
}

}  // namespace kvmprof::probe::child
