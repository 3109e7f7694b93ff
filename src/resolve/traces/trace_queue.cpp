#include "traces/trace_queue.h"

#include "x86/guest_addresses.h"

namespace kvmprof::resolve {

TraceQueue::TraceQueue(std::deque<TraceExtent> extents, const TracePlan& plan, Machines& machines,
                       const uint64_t& machines_version, TracedCode& code)
    : extents_(std::move(extents)),
      plan_(plan),
      machines_(machines),
      machines_version_(machines_version),
      code_(code) {
  const perfdata::AuxPiece& first = extents_.front().piece;
  id_.cpu = first.cpu;
  if (!plan.follows_switches || first.cpu < 0) id_.tid = first.tid;
}

void TraceQueue::advance() {
  if (step_ && step_->kind == kGap) follows_gap_ = true;
  if (step_ && step_->branched) follows_gap_ = false;
  step_ = decoder_.next();
  if (step_ && step_->tsc != 0 && plan_.has_time) id_.time = plan_.clock.time_of(step_->tsc);
}

void TraceQueue::switch_to(int32_t pid, int32_t tid) {
  id_.pid = pid;
  id_.tid = tid;
  view_key_.reset();
}

TracedContext& TraceQueue::view(uint64_t address, bool in_guest) {
  const ViewKey key{address >> 30, in_guest, machines_version_};
  if (view_key_ == key) return view_;
  view_key_ = key;
  // A piece names only its thread, whose process a later record may tell.
  if (id_.pid == -1) id_.pid = machines_.threads().process_of(id_.tid).value_or(-1);
  perfdata::Sample sample{id_};
  sample.ip = address;
  sample.mode = in_guest                 ? mode_by_address(address)
                : in_upper_half(address) ? perfdata::CpuMode::Kernel
                                         : perfdata::CpuMode::User;
  view_ = {};
  machines_.identify(sample, {}, view_.task, view_.spaces);
  view_.mode = sample.mode;
  return view_;
}

std::optional<trace::TracePart> TraceQueue::next_part() {
  constexpr uint64_t kPartSize = 64 << 10;
  if (extents_.empty()) return std::nullopt;
  auto& [piece, gap_before] = extents_.front();
  const uint64_t size = std::min(piece.size, kPartSize);
  trace::TracePart part{.bytes = plan_.traces.read(piece.position, size),
                        .offset = piece.offset,
                        .read_at_tsc = piece.read_at_tsc,
                        .gap_before = std::exchange(gap_before, std::nullopt)};
  piece.position += size;
  piece.offset += size;
  piece.size -= size;
  if (part.bytes.size() < size) {
    part.gap_before = trace::Gap::Lost;
    extents_.clear();
  } else if (piece.size == 0) {
    extents_.pop_front();
  }
  return part;
}

}  // namespace kvmprof::resolve
