#include "traces/call_history.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <ranges>

#include "x86/guest_addresses.h"

namespace kvmprof::resolve {
namespace {

// Beyond this, the outer half is forgotten.
constexpr size_t kMostOpenCalls = 2048;

// Bits of perf_branch_entry.
constexpr uint64_t kBranchInTransaction = 1 << 2;
constexpr uint64_t kBranchAborts = 1 << 3;

}  // namespace

void CallHistory::follow(const trace::FlowStep& step, size_t branches_kept) {
  const auto is = [&](trace::FlowFlags flag) { return (step.flags & flag) != 0; };
  if (branches_kept > 0) {
    if (branches_.size() == branches_kept) branches_.pop_back();
    branches_.push_front({step.from, step.to,
                          (is(trace::kInTransaction) ? kBranchInTransaction : 0) |
                              (is(trace::kAbort) ? kBranchAborts : 0)});
  }
  if (is(trace::kCall)) {
    const uint64_t after = step.from + step.instruction.size;
    if (step.to == 0 || step.to == after) return;
    if (calls_.size() == kMostOpenCalls)
      calls_.erase(calls_.begin(), calls_.begin() + kMostOpenCalls / 2);
    calls_.push_back({after, is(trace::kTraceEnd)});
  } else if (is(trace::kTraceBegin)) {
    return_to(step.to);
    while (!calls_.empty() && calls_.back().left_trace) calls_.pop_back();
  } else if (is(trace::kReturn)) {
    return_to(step.to);
  }
}

// A return may skip calls, as after longjmp(), or belong to none, as in a retpoline.
void CallHistory::return_to(uint64_t address) {
  const auto inward = calls_ | std::views::reverse;
  const auto call = std::ranges::find(inward, address, &OpenCall::return_address);
  if (call != inward.end()) calls_.erase(std::next(call).base(), calls_.end());
}

void CallHistory::write_chain(const perfdata::Sample& sample, size_t most, ByteBuffer& out) const {
  // A small guest's kernel may lie anywhere.
  const bool all_kernel = perfdata::is_kernel(sample.mode) && !in_upper_half(sample.ip);
  out.clear();
  ByteWriter chain(out);
  uint64_t context = 0;
  const auto add = [&](uint64_t address) {
    const uint64_t own =
        all_kernel || in_upper_half(address) ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;
    const bool changes = std::exchange(context, own) != own;
    if ((chain.size() / sizeof address) + (changes ? 1 : 0) > most) return false;
    if (changes) chain.u64(own);
    chain.u64(address);
    return true;
  };
  add(sample.ip);
  for (const OpenCall& call : calls_ | std::views::reverse) {
    if (!add(call.return_address)) break;
  }
}

void CallHistory::write_branches(ByteBuffer& out) const {
  out.clear();
  ByteWriter stack(out);
  stack.u64(branches_.size());
  for (const auto& [from, to, flags] : branches_) {
    for (const uint64_t field : {from, to, flags}) stack.u64(field);
  }
}

}  // namespace kvmprof::resolve
