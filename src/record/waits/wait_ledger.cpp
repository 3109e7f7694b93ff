#include "waits/wait_ledger.h"

#include <utility>

namespace kvmprof::record {
namespace {

constexpr size_t kExitsRemembered = 1 << 16;

}  // namespace

void WaitLedger::switch_out(int32_t tid, uint64_t time, ByteBuffer stack) {
  if (exited_.contains(tid)) return;
  Thread& thread = threads_[tid];
  const bool is_trusted = time >= blind_until_ && time >= thread.last_switch;
  thread.stack = is_trusted ? std::move(stack) : ByteBuffer();
  thread.waits_since = time;
  thread.last_switch = std::max(thread.last_switch, time);
}

void WaitLedger::switch_in(int32_t tid, uint64_t time) {
  if (exited_.contains(tid)) return;
  Thread& thread = threads_[tid];
  if (time < thread.last_switch) return;
  count_wait(thread, time);
  thread.stack = {};
  thread.last_switch = time;
}

void WaitLedger::find_asleep(int32_t tid, uint64_t since, ByteBuffer stack) {
  if (exited_.contains(tid) || since < blind_until_) return;
  Thread& thread = threads_[tid];
  if (!thread.stack.empty() || thread.last_switch >= since) return;
  thread.stack = std::move(stack);
  thread.waits_since = since;
}

void WaitLedger::begin_program(int32_t tid, uint64_t time) {
  exited_.erase(tid);
  const auto found = threads_.find(tid);
  if (found == threads_.end()) return;
  empty_pool(found->second, time - 1);
  found->second.stack = {};
}

void WaitLedger::exit(int32_t tid, uint64_t time) {
  begin_program(tid, time);
  threads_.erase(tid);
  exited_.insert(tid);
  exit_order_.push_back(tid);
  if (exit_order_.size() <= kExitsRemembered) return;
  exited_.erase(exit_order_.front());
  exit_order_.pop_front();
}

void WaitLedger::cut(uint64_t time) {
  for (auto& [tid, thread] : threads_) {
    count_wait(thread, time);
    empty_pool(thread, time);
  }
}

void WaitLedger::lose_sight(uint64_t since, uint64_t until) {
  cut(since);
  threads_.clear();
  blind_until_ = std::max(blind_until_, until);
}

// A pool takes the stack of one of its waits, drawn by length. So each stack gets its true share on
// average, even where a thread repeats a pattern.
void WaitLedger::count_wait(Thread& thread, uint64_t time) {
  if (thread.stack.empty() || time <= thread.waits_since) return;
  const uint64_t length = time - std::exchange(thread.waits_since, time);
  if (length >= kShortestSpanNs) return write_(thread.stack, time, length);
  thread.pooled += length;
  if (random_() % thread.pooled < length) thread.pooled_stack = thread.stack;
  if (thread.pooled >= kShortestSpanNs) empty_pool(thread, time);
}

void WaitLedger::empty_pool(Thread& thread, uint64_t time) {
  if (thread.pooled == 0) return;
  write_(std::exchange(thread.pooled_stack, {}), time, std::exchange(thread.pooled, 0));
}

}  // namespace kvmprof::record
